#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

constexpr Tag step = Tag(0).in(Channel("test steps"));

void play(const std::vector<std::string>& arguments) {
  Options options;
  for (std::size_t index = 3; index < arguments.size(); index += 2) {
    options.emplace_back(arguments[index], arguments[index + 1]);
  }
  Side side(options, arguments[2] == "local");
  side.endpoints.push_back(ok(side.worker.connect(arguments[1])));
  reinterpret_cast<Script>(decode_function(arguments[0]))(side);
}

}  // namespace

bool testing_verbs() { return std::getenv("TEST_VERBS_PEER_DEVICE") != nullptr; }

Options each_link(const Options& more) {
  Options options;
  if (testing_verbs()) {
    options = {{"transports", "verbs"}};
    options.insert(options.end(), more.begin(), more.end());
    return options;
  }
  SUBCASE("shm") { options = {{"transports", "shm"}}; }
  SUBCASE("shm, in chunks") { options = {{"transports", "shm"}, {"cross_memory_attach", "off"}}; }
  SUBCASE("tcp") { options = {{"transports", "tcp"}}; }
  SUBCASE("tcp, encrypted") {
    options = {{"transports", "tcp"}, {"secret", "known to the tests"}, {"encrypt", "on"}};
  }
  options.insert(options.end(), more.begin(), more.end());
  return options;
}

std::vector<std::string> environment_with(const Options& options) {
  std::vector<std::string> variables;
  for (const auto& [name, value] : options)
    variables.push_back(std::string("FERRY_").append(name).append("=").append(value));
  return variables;
}

Config config_with(const Options& options) {
  Config config;
  for (const auto& [name, value] : options) config.set(name, value);
  return config;
}

Node::Node(const Options& options, bool local)
    : context(ok(Context::create(config_with(options)))),
      worker(ok(local ? context.local_worker() : context.spawn_worker())) {}

void Side::tell() const { ok(peer().send_copy(step, "")); }

void Side::hear() const { ok(peer().recv(step)); }

Error Side::await_ending() const {
  auto never = peer().recv(Tag("never sent").in(step.channel())).wait();
  return never.error();
}

Endpoint Side::take_peer() {
  Endpoint endpoint = std::move(endpoints.front());
  endpoints.erase(endpoints.begin());
  return endpoint;
}

Pair::Pair(const Options& its_options, Script script, Remote remote)
    : Side(its_options), options(its_options), listener(ok(worker.listen("127.0.0.1:0"))) {
  add(script, remote);
  if (!options.empty() && options.front().first == "transports") {
    REQUIRE(peer().transport() == options.front().second);
  }
}

// The shutdown would wait for a stopped process until its deadline.
Pair::~Pair() {
  for (const auto& process : processes) {
    if (process->is_stopped()) process->kill();
  }
}

Process& Pair::add(Script script, Remote remote) {
  std::vector<std::string> arguments{encode_function(reinterpret_cast<void (*)()>(script)),
                                     listener.address(),
                                     remote == Remote::local ? "local" : "threaded"};
  for (const auto& [name, value] : options) arguments.insert(arguments.end(), {name, value});
  processes.push_back(std::make_unique<Process>(command_for(play, arguments)));
  endpoints.push_back(ok(listener.accept()));
  return *processes.back();
}

void Pair::finish() {
  for (const auto& process : processes) CHECK(process->wait() == 0);
}

Buffer pooled_pattern(const Worker& worker, std::size_t size, std::uint64_t seed) {
  Buffer pooled = ok(worker.allocate_buffer(size));
  const Buffer bytes = pattern(size, seed);
  std::ranges::copy(bytes.bytes(), pooled.bytes().begin());
  return pooled;
}

void echo(Side& side) {
  const auto serve = [](const Endpoint& peer) -> Task<void> {
    while (auto message = co_await peer.recv(any_tag)) {
      peer.send(message->tag, std::move(message->data)).detach();
    }
  };
  ok(side.worker.block_on(serve, side.peer().clone()));
}

void idle(Side& side) { static_cast<void>(side.await_ending()); }

Loopback::Loopback(const Worker& worker, const std::string& address)
    : listener(ok(worker.listen(address))),
      client(ok(worker.connect(listener.address()))),
      server(ok(listener.accept())) {}

}  // namespace ferry::testing
