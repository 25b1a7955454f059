// A client of the service. It checks every token against its own copy of the model.

#include <cstdlib>
#include <iostream>
#include <map>

#include "../child.hpp"
#include "methods.hpp"
#include "model.hpp"

namespace inference {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t endless = ~std::uint64_t{0};

/// The service's processes, which listen on sockets in a temporary folder.
class Processes {
 public:
  Processes() {
    if (::mkdtemp(folder_.data()) == nullptr)
      throw std::system_error(errno, std::generic_category(), "cannot make " + folder_);
    start({"prefill", address("prefill")});
    for (const char* name : {"decode-1", "decode-2"})
      start({"decode", address(name), address("prefill")});
    start({"router", address("router"), address("decode-1"), address("decode-2")});
  }
  Processes(const Processes&) = delete;
  ~Processes() {
    running_.clear();
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  [[nodiscard]] std::string address(const char* name) const {
    return "unix:" + folder_ + "/" + name;
  }
  void start(const std::vector<std::string>& arguments) {
    running_.try_emplace(arguments[1], arguments);
  }
  void kill(const std::string& its_address) { running_.erase(its_address); }

 private:
  std::string folder_ = std::filesystem::temp_directory_path() / "inference-XXXXXX";
  std::map<std::string, Child> running_;
};

/// One request's tokens.
class Answer {
 public:
  Answer(const ferry::Endpoint& router, const Prompt& prompt,
         const ferry::CallOptions& options = {})
      : tokens_(router.call(generate, prompt, options)) {
    for (const std::string& word : prompt.words) blocks_ += model::block_for(word);
  }

  ferry::Task<ferry::Result<Token>> next() {
    FERRY_CO_TRY(Token token, co_await tokens_.next());
    if (token.text != model::token_at(blocks_, count_) || token.position != count_++)
      co_return ferry::Error(ferry::Errc::wrong_type, "a token is wrong, missing or repeated");
    co_return token;
  }

  ferry::Task<ferry::Result<std::string>> rest() {
    std::string text;
    while (true) {
      const auto token = co_await next();
      if (token == ferry::Errc::end_of_stream) co_return text;
      if (!token) co_return token.error();
      text += " " + token->text;
    }
  }

 private:
  ferry::Reader<Token> tokens_;
  std::string blocks_;
  std::uint64_t count_ = 0;
};

ferry::Task<ferry::Result<std::string>> ask(const ferry::Endpoint& router, std::string topic) {
  Answer answer(router, {{"tell", "me", "about", std::move(topic)}, 0, 8});
  co_return co_await answer.rest();
}

ferry::Task<Status> ask_many(const ferry::Endpoint& router) {
  std::vector<ferry::Task<ferry::Result<std::string>>> asking;
  while (asking.size() < 32) asking.push_back(ask(router, std::to_string(asking.size())));
  const auto answers = co_await ferry::when_all(std::move(asking));
  for (const auto& answer : answers) FERRY_CO_TRY(answer);
  std::cout << answers.size() << " answers at once are right. The first is:" << *answers.front()
            << '\n';
  co_return {};
}

ferry::Task<Status> give_up(const ferry::Endpoint& router) {
  const Prompt prompt{{"go", "on"}, 0, endless};
  {
    Answer dropped(router, prompt);
    FERRY_CO_TRY(co_await dropped.next());
  }
  FERRY_CO_TRY(co_await router.call(await_idle));
  std::cout << "a dropped stream has freed its slot and its blocks\n";

  Answer late(router, prompt, {.timeout = 20ms});
  const auto text = co_await late.rest();
  if (text != ferry::Errc::timed_out) FERRY_CO_TRY(text);
  FERRY_CO_TRY(co_await router.call(await_idle));
  std::cout << "so has one that passed its deadline\n";
  co_return {};
}

ferry::Task<Status> survive_kills(const ferry::Endpoint& router, Processes& processes) {
  Answer answer(router, {{"survive"}, 0, endless});
  FERRY_CO_TRY(const Token first, co_await answer.next());
  processes.kill(first.decoder);
  Token token = first;
  while (token.decoder == first.decoder) {
    FERRY_CO_TRY(token, co_await answer.next());
  }
  std::cout << "a killed decoder's stream went on at the other, from token " << token.position
            << '\n';

  const std::vector<std::string> prefiller{"prefill", processes.address("prefill")};
  processes.kill(prefiller[1]);
  processes.start(prefiller);
  FERRY_CO_TRY(const std::string text, co_await ask(router, "restarts"));
  std::cout << "a restarted prefill process has answered:" << text << '\n';
  co_return {};
}

}  // namespace

Status run_demo() {
  Processes processes;
  FERRY_TRY(const auto context, ferry::Context::create());
  FERRY_TRY(const auto worker, context.local_worker());
  const ferry::Client client(worker, processes.address("router"));
  FERRY_TRY(const ferry::Endpoint router, client.endpoint().wait());
  FERRY_TRY(worker.block_on(ask_many(router)));
  FERRY_TRY(worker.block_on(give_up(router)));
  return worker.block_on(survive_kills(router, processes));
}

}  // namespace inference
