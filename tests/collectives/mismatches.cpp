// Calls that disagree between the ranks, and bad arguments on one rank.

#include "tests/support/collectives.hpp"

namespace ferry::testing {
namespace {

using TensorFuture = Future<Tensor, SendError<Tensor>>;

/// One rank's call, and the tensor for it.
struct TensorCall {
  std::function<TensorFuture(const Group&, Tensor)> make;
  Shape shape = {60};
  ElementType type = ElementType::float32;
};

TensorFuture summed(const Group& group, Tensor data) { return group.all_reduce(std::move(data)); }
TensorFuture all_gathered(const Group& group, Tensor data) {
  return group.all_gather(std::move(data));
}
TensorFuture sum_scattered(const Group& group, Tensor data) {
  return group.reduce_scatter(std::move(data));
}
auto reduced_by(Reduction reduction) {
  return
      [=](const Group& group, Tensor data) { return group.all_reduce(std::move(data), reduction); };
}
auto reduced_to(int root) {
  return [=](const Group& group, Tensor data) { return group.reduce(root, std::move(data)); };
}
auto broadcast_from(int root) {
  return [=](const Group& group, Tensor data) { return group.broadcast(root, std::move(data)); };
}
auto gathered_at(int root) {
  return [=](const Group& group, Tensor data) { return group.gather(root, std::move(data)); };
}
auto scattered_from(int root) {
  return [=](const Group& group, Tensor data) { return group.scatter(root, std::move(data)); };
}

/// Five ranks, so that one of them is beyond the largest power of two.
struct Disagreeing {
  /// Each rank in turn makes the `odd` call. All must fail with `code` and mention all of `words`.
  void check(const TensorCall& usual, const TensorCall& odd,
             const std::vector<std::string_view>& words, Errc code = Errc::invalid_argument) const {
    for (const int rank : {0, 3, 4}) check_at(rank, usual, odd, words, code);
  }

  void check_at(int odd_rank, const TensorCall& usual, const TensorCall& odd,
                const std::vector<std::string_view>& words,
                Errc code = Errc::invalid_argument) const {
    std::vector<TensorFuture> calls;
    std::vector<const void*> given;
    for (const Group& group : ranks.groups) {
      const TensorCall& call = group.rank() == odd_rank ? odd : usual;
      Tensor data = ok(Tensor::allocate(call.type, call.shape));
      given.push_back(data.data());
      calls.push_back(call.make(group, std::move(data)));
    }
    std::vector<RankCall> next = start_all(ranks.groups, {Collective::all_reduce, medium_size});
    for (std::size_t rank = 0; rank < calls.size(); ++rank) {
      const TensorCall& call = std::cmp_equal(rank, odd_rank) ? odd : usual;
      SendError<Tensor> error = fails(calls[rank].wait(), code);
      for (const std::string_view word : words) check_mentions(error, word);
      CHECK((error.buffer.data() == given[rank] && error.buffer.shape() == call.shape &&
             error.buffer.type() == call.type));
    }
    finish_all(std::move(next));
  }

  /// The same for any two trials.
  void check(const Trial& usual, const Trial& odd,
             const std::vector<std::string_view>& words) const {
    std::vector<RankCall> calls;
    calls.reserve(ranks.groups.size());
    for (const Group& group : ranks.groups)
      calls.emplace_back(group, group.rank() == 2 ? odd : usual);
    for (RankCall& call : calls) {
      const Error error = fails(call.finish(), Errc::invalid_argument);
      for (const std::string_view word : words) check_mentions(error, word);
    }
    check_usable(ranks.groups);
  }

  Ranks ranks{5, {}, Ranks::Workers::local};
};

}  // namespace

TEST_CASE_FIXTURE(Disagreeing, "ranks that call different collectives are told which") {
  using enum Collective;
  check({summed}, {all_gathered}, {"all_reduce", "all_gather"});
  check({summed, {100'000}}, {sum_scattered, {100'000}}, {"all_reduce", "reduce_scatter"});
  check(Trial{all_reduce}, Trial{barrier}, {"all_reduce", "barrier", "rank 2"});
  check(Trial{barrier}, Trial{all_reduce, large_size}, {"all_reduce", "barrier", "rank 2"});
  check(Trial{all_to_all, large_size}, Trial{scatter}, {"all_to_all", "scatter"});
  check(Trial{.collective = gather, .as_buffer = true},
        Trial{.collective = all_to_all, .as_buffer = true}, {"gather", "all_to_all"});
}

TEST_CASE_FIXTURE(Disagreeing, "a split that meets another collective fails with it") {
  auto splitting = ranks[0].split(0);
  for (RankCall& call : start_all(std::span(ranks.groups).subspan(1), {Collective::all_gather}))
    check_mentions(fails(call.finish(), Errc::invalid_argument), "split");
  check_mentions(fails(splitting.wait(), Errc::invalid_argument), "all_gather");
  check_usable(ranks.groups);
}

TEST_CASE_FIXTURE(Disagreeing, "ranks that disagree on the root or the reduction are told so") {
  for (const Shape& shape : {Shape{60}, Shape{100'000}}) {
    check({broadcast_from(1), shape}, {broadcast_from(3), shape}, {"root"});
    check({reduced_to(1), shape}, {reduced_to(3), shape}, {"root"});
    check({gathered_at(1), shape}, {gathered_at(3), shape}, {"root"});
    check({summed, shape}, {reduced_by(Reduction::max), shape}, {"sum", "max"});
  }
  check(Trial{Collective::scatter, small_size, 1}, Trial{Collective::scatter, small_size, 2},
        {"root"});
}

TEST_CASE_FIXTURE(Disagreeing, "ranks that disagree on the type, size or shape are told how") {
  check({summed}, {summed, {60}, ElementType::int32}, {"float32", "int32"});
  check({all_gathered}, {all_gathered, {60}, ElementType::int32}, {"float32", "int32"});
  check({summed}, {summed, {61}}, {"60", "61"});
  check({summed}, {summed, {0}}, {"60"});
  check({summed}, {summed, {100'000}}, {"60", "100000"});
  check({summed, {100'000}}, {summed}, {"60", "100000"});
  check({summed, {100'000}}, {summed, {100'001}}, {"100000", "100001"});
  check({summed, {77, 13}}, {summed, {13, 77}}, {"13", "77"});
  check({gathered_at(3)}, {gathered_at(3), {100'000}}, {"60", "100000"});
  check({broadcast_from(3)}, {broadcast_from(3), {61}}, {"60", "61"});
  check({broadcast_from(3), {100'000}}, {broadcast_from(3)}, {"60", "100000"});
  check({broadcast_from(3)}, {broadcast_from(3), {60}, ElementType::int32}, {"float32", "int32"});
  check_at(3, {scattered_from(3), {13}}, {scattered_from(3), {60}}, {"13"});
  for (const Collective collective : {Collective::broadcast, Collective::all_gather}) {
    const auto of_size = [=](std::size_t bytes) {
      return Trial{.collective = collective, .bytes = bytes, .as_buffer = true};
    };
    check(of_size(small_size), of_size(large_size), {"bytes"});
  }
}

TEST_CASE_FIXTURE(Disagreeing, "a bad argument on one rank fails the collective on all") {
  for (const Shape& shape : {Shape{60}, Shape{100'000}}) {
    check({broadcast_from(1), shape}, {broadcast_from(17), shape}, {"17"});
    check({reduced_to(1), shape}, {reduced_to(-1), shape}, {"-1"});
    check({sum_scattered, shape}, {sum_scattered, {61}}, {"61"});
    check({sum_scattered, shape}, {sum_scattered, {}}, {"dimension"});
    check({summed, shape}, {reduced_by(Reduction{99}), shape}, {"reduction"});
  }
  check_at(3, {scattered_from(3), {1, 5}}, {scattered_from(3), {6, 5}}, {"dimension"});
  check_at(0, {sum_scattered, {61}}, {sum_scattered, {61}}, {"61"});
  const TensorCall least_complex{reduced_by(Reduction::min), {60}, ElementType::complex64};
  check_at(0, least_complex, least_complex, {"complex64", "min"}, Errc::unsupported);
  check({summed, {60}, ElementType::complex64}, least_complex, {"complex64", "min"},
        Errc::unsupported);
}

TEST_CASE_FIXTURE(Disagreeing, "all_to_all with a wrong number of parts fails on all ranks") {
  for (const std::size_t bytes : {small_size, large_size}) {
    std::vector<Buffer> parts;
    parts.push_back(pattern(bytes));
    auto odd = ranks[4].all_to_all(std::move(parts));
    const Trial usual{.collective = Collective::all_to_all, .bytes = bytes, .as_buffer = true};
    for (RankCall& call : start_all(std::span(ranks.groups).first(4), usual))
      check_mentions(fails(call.finish(), Errc::invalid_argument), "rank 4");
    const auto error = fails(odd.wait(), Errc::invalid_argument);
    check_mentions(error, "part");
    CHECK(has_pattern(error.buffer.at(0).bytes(), bytes));
    check_usable(ranks.groups);
  }
}

TEST_CASE("a bad argument fails in a group of one too") {
  const Ranks ranks(1);
  CHECK(fails(ranks[0].broadcast(1, pattern(3)), Errc::invalid_argument).buffer.size() == 3);
  fails(ranks[0].all_to_all(std::vector<Buffer>(2)), Errc::invalid_argument);
  check_usable(ranks.groups);
}

}  // namespace ferry::testing
