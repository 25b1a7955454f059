#pragma once

#include <ferry/method.hpp>

#include "tests/support/pair.hpp"

// The methods that the tests of typed calls and their streams share.

// GCC 12 warns of every temporary request, and none of these is inside a `co_await`.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace ferry::testing::methods {

struct Item {
  std::uint64_t number = 0;
  Bytes data;
};

struct Order {
  std::uint64_t count = 0;
  std::uint64_t size = 0;  ///< Of every third item's data.
  std::optional<Errc> failure;
};

inline Item make_item(std::uint64_t number, std::uint64_t size) {
  return {number, number % 3 == 0 && size > 0 ? pattern(size, number).freeze() : Bytes()};
}

inline bool is_item(const Item& item, std::uint64_t number, std::uint64_t size) {
  return item.number == number &&
         has_pattern(item.data.bytes(), number % 3 == 0 ? size : 0, number);
}

inline constexpr Method<Order, StreamOf<Item>> produce("produce");
inline constexpr Method<StreamOf<Item>, std::uint64_t> count_items("count");
inline constexpr Method<StreamOf<Item>, StreamOf<Item>> mirror("mirror");
/// Sends "started", waits for ever, and sends "ended" with the reason when it is cancelled.
inline constexpr Method<void, void> hang("hang");
inline constexpr Method<int, int> twice("twice");

/// Tells the caller when, and why, a handler is destroyed.
struct Witness {
  explicit Witness(const CallContext& its_call) : call(its_call) {
    call.caller.send_value("started", int{call.deadline.has_value()}).detach();
  }
  Witness(const Witness&) = delete;
  ~Witness() {
    call.caller.send_copy("ended", call.cancelled() ? to_string(*call.cancelled()) : "by itself")
        .detach();
  }

  const CallContext& call;
};

inline Task<void> hang_for_ever(const CallContext& call) {
  const Witness witness(call);
  static_cast<void>(co_await call.caller.worker().sleep(1h));
}

inline Task<Result<void>> produce_items(Order order, Writer<Item> out, const CallContext& call) {
  std::optional<Witness> witness;
  if (call.header.text() == "watched") witness.emplace(call);
  for (std::uint64_t number = 0; number < order.count; ++number) {
    const Item item = make_item(number, order.size);
    FERRY_CO_TRY(co_await out.write(item));
  }
  if (order.failure == Errc::exception) throw std::runtime_error("out of items");
  if (order.failure) co_return Error(*order.failure, "as ordered");
  co_return {};
}

inline void add_handlers(const Worker& worker) {
  worker.serve(twice, [](int number) { return 2 * number; });
  worker.serve(hang, hang_for_ever);
  worker.serve(produce, produce_items);
  worker.serve(count_items, [](Reader<Item> in) -> Task<Result<std::uint64_t>> {
    std::uint64_t count = 0;
    while (auto item = co_await in.next()) {
      if (item->number != count++) co_return Error(Errc::invalid_argument, "out of order");
    }
    FERRY_CO_TRY(in.status());
    co_return count;
  });
  worker.serve(mirror, [](Reader<Item>& in, const Writer<Item>& out) -> Task<Result<void>> {
    while (auto item = co_await in.next()) FERRY_CO_TRY(co_await out.write(*item));
    co_return in.status();
  });
}

/// Another process that serves these methods.
struct Service : Pair {
  explicit Service(const Options& chosen = {}) : Pair(quiet(chosen), run) { hear(); }
  explicit Service(std::initializer_list<Options::value_type> chosen) : Service(Options(chosen)) {}

  static Options quiet(Options chosen) {
    chosen.emplace_back("log_level", "off");
    return chosen;
  }

  static void run(Side& side) {
    add_handlers(side.worker);
    side.tell();
    idle(side);
  }
};

/// Both ends in this process, for the tests that look at the handler's side.
struct Here : Node, Loopback {
  explicit Here(const Options& options = {}) : Node(Service::quiet(options)), Loopback(worker) {
    add_handlers(worker);
  }
  explicit Here(std::initializer_list<Options::value_type> options) : Here(Options(options)) {}
};

}  // namespace ferry::testing::methods
