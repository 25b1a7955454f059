// The router passes each prompt to a decoder, and goes on with another if a process is lost.

#include <memory>

#include "methods.hpp"

namespace inference {
namespace {

constexpr int most_attempts = 4;

struct Router {
  std::vector<ferry::Client> decoders;
  std::size_t turn = 0;

  /// The decoders take turns. One that is not connected is left out.
  ferry::Task<ferry::Result<ferry::Endpoint>> pick_decoder() {
    std::vector<ferry::Future<ferry::Endpoint>> candidates;
    candidates.reserve(decoders.size());
    ++turn;
    for (std::size_t step = 0; step < decoders.size(); ++step)
      candidates.push_back(decoders[(turn + step) % decoders.size()].endpoint());
    FERRY_CO_TRY(auto raced, co_await ferry::when_any(std::move(candidates)));
    co_return raced.futures[raced.index].wait();
  }

  // A client's cancel or deadline destroys this task. That drops `tokens`, and so reaches the
  // decoder.
  ferry::Task<Status> route(Prompt prompt, ferry::Writer<Token> out) {
    for (int attempt = 1;; ++attempt) {
      FERRY_CO_TRY(const ferry::Endpoint decoder, co_await pick_decoder());
      auto tokens = decoder.call(generate, prompt);
      while (auto token = co_await tokens.next()) {
        FERRY_CO_TRY(co_await out.write(*token));
        prompt.first = token->position + 1;
      }
      Status status = tokens.status();
      // The decoder was lost, or else its prefill process was. Any other failure would only repeat.
      const bool lost = status == ferry::Errc::peer_lost ||
                        (!status && status.error().cause() == ferry::Errc::peer_lost);
      if (!lost || attempt == most_attempts) co_return status;
    }
  }

  [[nodiscard]] ferry::Task<Status> become_idle() const {
    for (const ferry::Client& decoder : decoders) {
      FERRY_CO_TRY(const ferry::Endpoint peer, co_await decoder.endpoint());
      FERRY_CO_TRY(co_await peer.call(await_idle));
    }
    co_return {};
  }
};

}  // namespace

void serve_router(const ferry::Worker& worker, const std::vector<std::string>& decoders) {
  const auto self = std::make_shared<Router>();
  for (const std::string& address : decoders) self->decoders.emplace_back(worker, address);
  worker.serve(generate, [self](Prompt prompt, ferry::Writer<Token> out) {
    return self->route(std::move(prompt), std::move(out));
  });
  worker.serve(await_idle, [self] { return self->become_idle(); });
}

}  // namespace inference
