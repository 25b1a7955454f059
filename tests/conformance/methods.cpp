#include "tests/conformance/methods.hpp"

#include <deque>
#include <future>
#include <map>
#include <random>
#include <set>

namespace ferry::testing::methods {

/// A type with an encoding of its own, as a protobuf message has.
class Celsius {
 public:
  Celsius() = default;
  explicit Celsius(int degrees) : degrees_(degrees) {}
  [[nodiscard]] int degrees() const { return degrees_; }
  bool operator==(const Celsius&) const = default;

 private:
  int degrees_ = 0;
};

}  // namespace ferry::testing::methods

template <>
struct ferry::CodecTraits<ferry::testing::methods::Celsius> {
  using Celsius = testing::methods::Celsius;
  static std::string name() { return "Celsius"; }
  static std::string encode(const Celsius& value) {
    if (value.degrees() > 5000) throw std::runtime_error("too hot");
    return std::to_string(value.degrees());
  }
  static Result<Celsius> decode(std::span<const std::byte> bytes) {
    const int degrees =
        std::stoi(std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
    if (degrees < -273) return Error(Errc::invalid_argument, "too cold");
    return Celsius(degrees);
  }
};

namespace ferry::testing::methods {
namespace {

struct Tree {
  std::string label;
  std::vector<Tree> children;
  bool operator==(const Tree&) const = default;
};

struct Everything {
  bool flag = false;
  double real = 0;
  Rights rights = Rights::read;
  std::string text = "a default";
  std::vector<std::int16_t> numbers = {1, 2};
  std::vector<bool> bits;
  std::array<std::string, 2> two;
  std::optional<Tree> tree;
  std::variant<std::monostate, int, std::string> either;
  std::map<std::string, std::set<int>> index;
  std::deque<std::tuple<char, float>> pairs;
  std::chrono::milliseconds span{};
  RegionKey key;
  Celsius heat;
  bool operator==(const Everything&) const = default;
};

struct Blobs {
  std::string before;
  Bytes first;
  Bytes second;
};

constexpr Method<Everything, Everything> same("same");
constexpr Method<Blobs, Blobs> same_blobs("same blobs");

Everything full_value() {
  return {.flag = true,
          .real = -0.5,
          .rights = Rights::write,
          .text = std::string("a\0b", 3),
          .numbers = {},
          .bits = {true, false, true},
          .two = {"x", ""},
          .tree = Tree{"root", {{"left", {}}, {"right", {{"leaf", {}}}}}},
          .either = "second",
          .index = {{"odd", {1, 3}}, {"none", {}}},
          .pairs = {{'a', 1.5F}},
          .span = 7ms,
          .key = {},
          .heat = Celsius(21)};
}

std::string reason_of_ending(const Endpoint& peer) { return text_of(ok(peer.recv("ended"))); }

}  // namespace

TEST_CASE("a method carries every kind of field") {
  const Here here;
  here.worker.serve(same, [](const Everything& value) { return value; });
  CHECK(bool{ok(here.client.call(same, full_value())) == full_value()});
  CHECK(bool{ok(here.client.call(same, {})) == Everything()});
}

TEST_CASE("a method carries Bytes of any size, beside fields of any size") {
  const Pair pair(each_link(), [](Side& side) {
    side.worker.serve(same_blobs, [](Blobs blobs) -> Task<Blobs> { co_return blobs; });
    side.tell();
    idle(side);
  });
  pair.hear();
  for (const std::size_t before : {std::size_t{0}, 4 * kib - 16, 4 * kib}) {
    for (const std::size_t first : {std::size_t{0}, 4 * kib - 1, 4 * kib, 300 * kib}) {
      for (const std::size_t second : {std::size_t{1}, 70 * kib}) {
        const Blobs blobs{std::string(before, 'b'), pattern(first, 1).freeze(),
                          pattern(second, 2).freeze()};
        const Blobs back = ok(pair.peer().call(same_blobs, blobs));
        CHECK(back.before == blobs.before);
        CHECK(has_pattern(back.first.bytes(), first, 1));
        CHECK(has_pattern(back.second.bytes(), second, 2));
      }
    }
  }
}

TEST_CASE("a method that two programs declare differently is wrong_type, with both declarations") {
  const Service service;
  const Endpoint& peer = service.peer();
  const Error error = fails(peer.call(Method<std::string, int>("twice"), "1"), Errc::wrong_type);
  check_mentions(error, "\"twice\"");
  check_mentions(error, "there as i32 -> i32, and here as string -> i32");
  fails(peer.call(Method<int, unsigned>("twice"), 1), Errc::wrong_type);
  fails(peer.call(Method<int, StreamOf<int>>("twice"), 1).next(), Errc::wrong_type);
  auto upload = peer.call(Method<StreamOf<int>, int>("twice"));
  fails(upload.requests.write(1), Errc::wrong_type);
  fails(std::move(upload.reply), Errc::wrong_type);
  check_mentions(fails(peer.call("twice", Bytes()), Errc::wrong_type), "\"twice\"");
  static constexpr Method<void, int> missing("only here");
  check_mentions(fails(peer.call(missing), Errc::not_found), "\"only here\"");
  check_mentions(fails(peer.call("nope", Bytes()), Errc::not_found), "\"nope\"");
  CHECK(ok(peer.call(twice, 4)) == 8);
}

TEST_CASE("a plain handler's reply to a method is wrong_type") {
  const Here here;
  here.worker.on_am("plain",
                    [](const ActiveMessage&) { return Bytes::copy_of("sixteen letters!"); });
  check_mentions(fails(here.client.call(Method<int, int>("plain"), 1), Errc::wrong_type),
                 "\"plain\"");
  fails(here.client.call(Method<int, StreamOf<int>>("plain"), 1).next(), Errc::wrong_type);
}

TEST_CASE("a value that cannot be encoded or decoded fails only its call") {
  const Here here;
  const Method<Celsius, Celsius> double_heat("heat");
  here.worker.serve(double_heat, [](Celsius heat) { return Celsius(2 * heat.degrees()); });
  for (const int degrees : {6000, 3000})
    check_mentions(fails(here.client.call(double_heat, Celsius(degrees)), Errc::exception),
                   "too hot");
  for (const int degrees : {-300, -200})
    check_mentions(fails(here.client.call(double_heat, Celsius(degrees)), Errc::wrong_type),
                   "too cold");

  here.worker.serve(same, [](Everything value) { return value; });
  Everything deep;
  Tree* innermost = &deep.tree.emplace(Tree{});
  for (int level = 0; level < 100; ++level) innermost = &innermost->children.emplace_back();
  check_mentions(fails(here.client.call(same, deep), Errc::invalid_argument), "nested");

  const Method<std::vector<std::optional<std::array<char, 65536>>>, void> sparse("sparse");
  here.worker.on_am("sparse", [](ActiveMessage message) {
    return message.sender.send("request", std::move(message.data)).detach();
  });
  fails(here.client.call(sparse, {}), Errc::refused);
  // In place of no element, 16,383 that are absent.
  std::string request = text_of(ok(here.client.recv("request")));
  request.replace(request.size() - 1, 1, "\xff\x7f" + std::string(16383, '\0'));
  here.worker.serve(sparse, [](const auto& /*pages*/) {});
  check_mentions(fails(here.client.call("sparse", Bytes::copy_of(request)), Errc::wrong_type),
                 "64 MiB");
  CHECK(ok(here.client.call(double_heat, Celsius(4))).degrees() == 8);
}

TEST_CASE("a damaged request is decoded or refused, and harms nothing") {
  const Here here;
  here.worker.on_am("same", [](ActiveMessage message) {
    message.sender.send("request", std::move(message.data)).detach();
  });
  fails(here.client.call(same, full_value()), Errc::refused);
  const std::string request = text_of(ok(here.client.recv("request")));
  here.worker.serve(same, [](const Everything& value) { return value; });
  ok(here.client.call("same", Bytes::copy_of(request)));
  for (std::size_t size = 0; size < request.size(); ++size)
    fails(here.client.call("same", Bytes::copy_of(request.substr(0, size))), Errc::wrong_type);
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::string damaged = request;
    for (int count = 0; count <= round % 4; ++count)
      damaged[10 + random() % (damaged.size() - 10)] = static_cast<char>(random());
    const auto reply = here.client.call("same", Bytes::copy_of(damaged)).wait();
    CHECK((reply || reply == Errc::wrong_type || reply == Errc::exception));
  }
}

TEST_CASE("a cancel, a drop and a timeout reach a method's handler") {
  const Service service(each_link());
  const Endpoint& peer = service.peer();
  auto call = peer.call(hang);
  CHECK(ok(peer.recv_value<int>("started")) == 0);
  call.cancel();
  fails(std::move(call), Errc::cancelled);
  CHECK(reason_of_ending(peer) == "cancelled");

  call = peer.call(hang);
  ok(peer.recv("started"));
  call = {};
  CHECK(reason_of_ending(peer) == "cancelled");

  call = peer.call(hang);
  ok(peer.recv("started"));
  fails(std::move(call).timeout(1ms), Errc::timed_out);
  CHECK(reason_of_ending(peer) == "timed_out");
}

TEST_CASE("a handler keeps its deadline although its caller does nothing") {
  const Node server;
  const Node client({}, true);
  std::promise<std::optional<Errc>> ended;
  server.worker.serve(hang, [&ended](const CallContext& call) -> Task<void> {
    const std::shared_ptr<void> witness(nullptr, [&](void*) { ended.set_value(call.cancelled()); });
    static_cast<void>(co_await call.caller.worker().sleep(1h));
  });
  const Listener listener =
      ok(server.worker.listen("127.0.0.1:0", [](Endpoint peer) { std::move(peer).detach(); }));
  const Endpoint peer = ok(client.worker.connect(listener.address()));
  auto call = peer.call(hang, {.timeout = 20ms});
  // The local worker is not driven meanwhile, so it sends no cancel.
  CHECK(ended.get_future().get() == Errc::timed_out);
  fails(std::move(call), Errc::timed_out);
}

TEST_CASE("a call whose deadline passes while it waits for its handler never starts") {
  const Here here({{"handler_concurrency", "1"}});
  const Node idle_node({}, true);
  const Endpoint peer = ok(idle_node.worker.connect(here.listener.address()));
  const Endpoint accepted = ok(here.listener.accept());
  auto first = peer.call(hang, {.timeout = 200ms});
  auto late = peer.call(hang, {.timeout = 1ms});
  std::promise<void> passed;
  here.worker.on_am("last", [&passed](const ActiveMessage&) { passed.set_value(); });
  peer.am_send_copy("last", "").detach();
  // The local worker is not driven meanwhile, so it sends no cancel.
  passed.get_future().get();
  ok(accepted.flush());
  ok(peer.recv("started"));
  fails(peer.recv("started").timeout(0s), Errc::timed_out);
}

TEST_CASE("a cancel and a deadline reach the calls that a handler makes") {
  const Here here;
  const Loopback next(here.worker);
  const Method<void, void> forward("forward");
  here.worker.serve(forward,
                    [&next]() -> Task<Result<void>> { co_return co_await next.client.call(hang); });
  auto call = here.client.call(forward, {.timeout = 1h});
  CHECK(ok(next.client.recv_value<int>("started")) == 1);
  call.cancel();
  CHECK(reason_of_ending(next.client) == "cancelled");
  for (int round = 0; round < 5; ++round)
    fails(here.client.call(forward, {.timeout = 2ms}), Errc::timed_out);
}

TEST_CASE("a lost caller cancels its handlers") {
  std::promise<void> started;
  std::promise<std::optional<Errc>> ended;
  Pair pair(each_link(), [](Side& side) {
    side.hear();
    static_cast<void>(side.peer().call(hang).wait());
  });
  pair.worker.serve(hang, [&](const CallContext& call) -> Task<void> {
    const std::shared_ptr<void> witness(nullptr, [&](void*) { ended.set_value(call.cancelled()); });
    started.set_value();
    static_cast<void>(co_await call.caller.worker().sleep(1h));
  });
  pair.tell();
  started.get_future().get();
  pair.process().kill();
  CHECK(ended.get_future().get() == Errc::peer_lost);
}

TEST_CASE("a call that is cancelled while it waits for its handler never starts") {
  const Here here({{"handler_concurrency", "1"}});
  auto first = here.client.call(hang);
  ok(here.client.recv("started"));
  for (int count = 0; count < 100; ++count) here.client.call(hang).detach();
  first.cancel();
  CHECK(ok(here.client.call(twice, 1)) == 2);
  ok(here.server.flush());
  CHECK(reason_of_ending(here.client) == "cancelled");
  fails(here.client.recv("started").timeout(0s), Errc::timed_out);
}

TEST_CASE("a plain handler goes on after a cancel, unless it has asked to stop") {
  const Here here;
  const auto wait_for_word = [](ActiveMessage message) -> Task<void> {
    const char* outcome = "stopped";
    const std::shared_ptr<void> witness(
        nullptr, [&](void*) { message.sender.send_copy("ended", outcome).detach(); });
    message.sender.send_copy("started", "").detach();
    static_cast<void>(co_await message.sender.recv("word"));
    outcome = "went on";
  };
  here.worker.on_am("goes on", wait_for_word);
  here.worker.on_am("stops", wait_for_word, OnCancel::stop);
  for (const std::size_t size : {std::size_t{0}, mib}) {
    auto stops = here.client.call("stops", pattern(size));
    auto goes_on = here.client.call("goes on", pattern(size));
    for (int count = 0; count < 2; ++count) ok(here.client.recv("started"));
    goes_on.cancel();
    stops.cancel();
    CHECK(reason_of_ending(here.client) == "stopped");
    ok(here.client.send_copy("word", ""));
    CHECK(reason_of_ending(here.client) == "went on");
  }
}

TEST_CASE("a caller can tell a handler's lost peer from its refusal, along a chain of calls") {
  const Here here;
  Service far;
  const Method<int, void> relay("relay");
  here.worker.serve(relay, [&](int hops) -> Task<Result<void>> {
    if (hops < 0) co_return Error(Errc::refused, "not today");
    if (hops > 0) co_return co_await here.client.call(relay, hops - 1);
    co_return co_await far.peer().call(hang);
  });
  CHECK_FALSE(fails(here.client.call(relay, -1), Errc::refused).cause());
  auto call = here.client.call(relay, 2);
  ok(far.peer().recv("started"));
  far.process().kill();
  const Error error = fails(std::move(call), Errc::refused);
  CHECK(error.cause() == Errc::peer_lost);
  CHECK(error.error_code() == Errc::refused);
  CHECK_FALSE(fails(far.peer().call(hang), Errc::peer_lost).cause());
}

}  // namespace ferry::testing::methods
