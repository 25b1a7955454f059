#include "tools/ferry/collectives/operations.hpp"

#include "tools/ferry/perf_timing.hpp"

// Each test is a class that holds one rank's `data`. For the operation with a given number, `write`
// makes the input, `start` begins it and `check` judges its result.

namespace ferry::tools {
namespace {

struct RankInTest {
  /// Fills `buffer` with pattern number `index`, and allocates it first if it is empty.
  Result<void> fill(Buffer& buffer, std::uint64_t index) const {
    if (plan.cuda != 0) {
      FERRY_TRY(buffer, payload_for(plan, index));
      return {};
    }
    if (buffer.empty()) {
      FERRY_TRY(buffer, allocate());
    }
    write_pattern(buffer, index);
    return {};
  }

  [[nodiscard]] Result<Buffer> allocate() const {
    return plan.pool != 0 ? group.worker().allocate_buffer(plan.size) : Buffer::allocate(plan.size);
  }

  Result<void> expect(Buffer& buffer, std::uint64_t index) const {
    if (buffer.size() == plan.size && check_pattern(buffer, index)) return {};
    return wrong_result();
  }

  [[nodiscard]] Error wrong_result() const {
    return {Errc::protocol_error,
            fmt::format("{} gave rank {} a wrong result", name_of(plan.test), rank)};
  }

  const Group& group;
  const Plan& plan;
  std::uint64_t rank = static_cast<std::uint64_t>(group.rank());
  std::uint64_t ranks = plan.ranks;
};

struct AllReduceTest : RankInTest {
  /// Rank r has r + 1 times this. All sums stay below 2^24, so they are exact in any order.
  static float factor(std::uint64_t number, std::size_t element) {
    static_assert(509 * most_ranks * (most_ranks + 1) / 2 < 1 << 24);
    return static_cast<float>((number + element) % 509 + 1);
  }

  Result<void> write(std::uint64_t number) {
    if (data.type() != ElementType::float32) {
      FERRY_TRY(Buffer memory, allocate());
      const auto count = static_cast<std::int64_t>(plan.size / sizeof(float));
      FERRY_TRY(data, Tensor::wrap(ElementType::float32, {count}, std::move(memory)));
    }
    FERRY_TRY(const auto elements, data.view<float>());
    for (std::size_t index = 0; index < elements.size(); ++index)
      elements[index] = static_cast<float>(rank + 1) * factor(number, index);
    return {};
  }

  auto start(std::uint64_t /*number*/) { return group.all_reduce(std::move(data)); }

  Result<void> check(std::uint64_t number) {
    FERRY_TRY(const auto elements, data.view<float>());
    const std::uint64_t weight = ranks * (ranks + 1) / 2;
    bool right = elements.size_bytes() == plan.size;
    for (std::size_t index = 0; index < elements.size(); ++index)
      right &= elements[index] == static_cast<float>(weight) * factor(number, index);
    return right ? Result<void>() : wrong_result();
  }

  /// Only zeros can be summed again and again without reaching infinity.
  void make_repeatable() { std::ranges::fill(data.bytes(), std::byte{0}); }

  Tensor data = {};
};

/// The root moves on each time. A root that stayed could be several operations ahead.
struct BroadcastTest : RankInTest {
  Result<void> write(std::uint64_t number) { return fill(data, number * ranks + rank); }
  auto start(std::uint64_t number) {
    return group.broadcast(static_cast<int>(number % ranks), std::move(data));
  }
  Result<void> check(std::uint64_t number) { return expect(data, number * ranks + number % ranks); }

  Buffer data = {};
};

struct AllToAllTest : RankInTest {
  [[nodiscard]] std::uint64_t pattern(std::uint64_t number, std::uint64_t from,
                                      std::uint64_t to) const {
    return (number * ranks + from) * ranks + to;
  }

  Result<void> write(std::uint64_t number) {
    data.resize(ranks);
    for (std::uint64_t to = 0; to < ranks; ++to)
      FERRY_TRY(fill(data[to], pattern(number, rank, to)));
    return {};
  }

  auto start(std::uint64_t /*number*/) { return group.all_to_all(std::move(data)); }

  Result<void> check(std::uint64_t number) {
    if (data.size() != ranks) return wrong_result();
    for (std::uint64_t from = 0; from < ranks; ++from)
      FERRY_TRY(expect(data[from], pattern(number, from, rank)));
    return {};
  }

  std::vector<Buffer> data = {};
};

/// Runs `count` operations, one at a time.
template <class Test>
Task<Result<Timing>> repeat_collective(Test& test, std::uint64_t count, bool checked) {
  // A broadcast's root and the others take different times, so a lap has each rank as the root.
  const std::uint64_t lap_length = test.plan.test == PerfTest::broadcast ? test.ranks : 1;
  Stopwatch stopwatch(test.rank == 0 ? count : 0);
  std::uint64_t in_lap = 0;
  FERRY_CO_TRY(co_await test.group.barrier());
  stopwatch.start();
  for (std::uint64_t number = 0; number < count; ++number) {
    if (checked) FERRY_CO_TRY(test.write(number));
    auto running = test.start(number);
    // The clock is read while the data travels, so a lap runs from one start to the next.
    if (in_lap++ == lap_length) stopwatch.lap(std::exchange(in_lap, 1) - 1);
    auto result = co_await running;
    if (!result) co_return result.error();
    test.data = std::move(*result);
    if (checked) FERRY_CO_TRY(test.check(number));
  }
  stopwatch.lap(std::max<std::uint64_t>(in_lap, 1));
  co_return stopwatch.finish();
}

template <class Test>
Task<Result<Timing>> time_collective(Test test) {
  const Plan& plan = test.plan;
  FERRY_CO_TRY(co_await repeat_collective(test, 1, true));
  if constexpr (requires { test.make_repeatable(); }) test.make_repeatable();
  FERRY_CO_TRY(co_await repeat_collective(test, plan.warmup, plan.verify != 0));
  FERRY_CO_TRY(Timing timing, co_await repeat_collective(test, plan.iters, plan.verify != 0));
  FERRY_CO_TRY(co_await repeat_collective(test, 1, true));
  co_return timing;
}

Task<Result<Timing>> time_plan(const Group& group, const Plan& plan) {
  const RankInTest rank{group, plan};
  if (plan.test == PerfTest::allreduce) return time_collective(AllReduceTest{rank});
  if (plan.test == PerfTest::broadcast) return time_collective(BroadcastTest{rank});
  return time_collective(AllToAllTest{rank});
}

}  // namespace

Task<Result<CollectiveRun>> measure_collective(const Group& group, const Plan& plan) {
  CollectiveRun run;
  FERRY_CO_TRY(run.timing, co_await time_plan(group, plan));
  if (group.rank() == 0) {
    FERRY_CO_TRY(const Endpoint neighbour, co_await group.endpoint(1));
    FERRY_CO_TRY(run.link, co_await neighbour.describe());
  }
  FERRY_CO_TRY(run.timing.seconds,
               co_await group.all_reduce_value(run.timing.seconds, Reduction::max));
  co_return run;
}

}  // namespace ferry::tools
