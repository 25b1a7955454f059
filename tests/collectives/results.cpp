// What each collective gives, at the sizes where its algorithm changes.

#include <sys/resource.h>

#include <algorithm>
#include <bit>

#include "tests/support/collectives.hpp"

namespace ferry::testing {
namespace {

/// The most bytes that the recursive doubling carries, and the fewest for rings and chains.
std::size_t most_small(std::size_t ranks) { return std::max(8 * kib, 256 * ranks); }
std::size_t least_large(std::size_t ranks) { return 8 * kib * ranks; }

void run_every_trial(const Ranks& ranks, std::size_t bytes) {
  for (const Trial& trial : every_trial(bytes)) run_trial(ranks.groups, trial);
}

bool allow_descriptors(rlim_t count) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::max(limit.rlim_cur, count);
  if (::setrlimit(RLIMIT_NOFILE, &limit) == 0) return true;
  skip("it needs " + std::to_string(count) + " file descriptors");
  return false;
}

/// Has each rank send `size_of(from, to)` bytes to each.
void exchange_sizes(const Ranks& ranks, const std::function<std::size_t(int, int)>& size_of) {
  const int size = ranks[0].size();
  const auto seed_of = [size](int from, int to) {
    return static_cast<std::uint64_t>(from) * static_cast<std::uint64_t>(size) +
           static_cast<std::uint64_t>(to);
  };
  std::vector<Future<std::vector<Buffer>, SendError<std::vector<Buffer>>>> calls;
  for (const Group& group : ranks.groups) {
    std::vector<Buffer> parts;
    parts.reserve(ranks.groups.size());
    for (int to = 0; to < size; ++to)
      parts.push_back(pattern(size_of(group.rank(), to), seed_of(group.rank(), to)));
    calls.push_back(group.all_to_all(std::move(parts)));
  }
  for (int to = 0; auto& call : calls) {
    const std::vector<Buffer> parts = ok(call.wait());
    REQUIRE(std::ssize(parts) == size);
    for (int from = 0; const Buffer& part : parts) {
      CHECK(has_pattern(part.bytes(), size_of(from, to), seed_of(from, to)));
      ++from;
    }
    ++to;
  }
}

}  // namespace

TEST_CASE("every collective gives the right result for 1 to 9 ranks") {
  const Options options = shm_and_tcp();
  for (std::size_t size = 1; size <= 9; ++size) {
    const Ranks ranks(static_cast<int>(size), options, Ranks::Workers::local);
    // No element, one, fewer than there are ranks, and both sides of each limit.
    const std::vector<std::size_t> all{0,
                                       1,
                                       4 * (size - 1),
                                       most_small(size),
                                       most_small(size) + 4 * size,
                                       least_large(size) - 4,
                                       least_large(size),
                                       least_large(size) + 20 * size + 4};
    const std::vector<std::size_t> fewer{all[size % 4], all[4 + size % 4]};
    for (const std::size_t bytes : thinned_when_slow(std::span(all), std::span(fewer)))
      run_every_trial(ranks, bytes);
  }
}

TEST_CASE("every collective gives the right result in several segments") {
  Options options = shm_and_tcp();
  // With two segments for each rank, on links whose rings are smaller than one.
  run_every_trial(Ranks(2, options), 2 * (520 * kib) + 28);
  // With three, which go round the ranks in two batches.
  options.emplace_back("shm_ring_size", "512K");
  run_every_trial(Ranks(3, options), 3 * thinned_when_slow(1030 * kib, 200 * kib) + 28);
}

TEST_CASE("every collective gives the right result when only some ranks share memory") {
  const Node near(frugal());
  const Node far(frugal({{"transports", "tcp"}}));
  const std::array workers{near.worker.clone(), ok(near.context.spawn_worker()),
                           ok(near.context.spawn_worker()), far.worker.clone()};
  std::vector<WorkerAddress> addresses;
  addresses.reserve(workers.size());
  for (const Worker& worker : workers) addresses.push_back(ok(worker.address()));
  std::vector<Group> groups;
  groups.reserve(workers.size());
  for (int rank = 0; const Worker& worker : workers)
    groups.push_back(ok(Group::from_addresses(worker, rank++, addresses)));
  for (const Trial& trial : every_trial(large_size)) run_trial(groups, trial);
}

TEST_CASE("every rank can be the root") {
  const Ranks ranks(6, {}, Ranks::Workers::local);
  using enum Collective;
  for (int root = 0; root < 6; ++root) {
    for (const Collective collective : {broadcast, reduce, gather, scatter}) {
      for (const std::size_t bytes : {small_size, medium_size, 50 * kib})
        run_trial(ranks.groups, {collective, bytes, root});
    }
  }
}

TEST_CASE("every collective gives the right result for 64 ranks") {
  if (!allow_descriptors(8192)) return;
  const Ranks ranks(64, {{"shm_ring_size", "32K"}}, Ranks::Workers::local);
  run_every_trial(ranks, 4);
  run_trial(ranks.groups, {Collective::all_reduce, most_small(64) + 4});
  if (thinned_when_slow(false, true)) return;
  for (const std::size_t bytes : {most_small(64) + 256, least_large(64) + 260}) {
    for (const Trial& trial : every_trial(bytes)) {
      if (!trial.as_buffer && trial.collective != Collective::all_to_all)
        run_trial(ranks.groups, trial);
    }
  }
  // Only once, since it connects every pair.
  exchange_sizes(ranks, [](int from, int to) { return (to - from) % 32 == 5 ? 20 * kib : 0; });
}

TEST_CASE("barriers and small collectives make no rank a hub") {
  if (!allow_descriptors(2048)) return;
  for (const unsigned size : {thinned_when_slow(64U, 16U), thinned_when_slow(43U, 19U)}) {
    const Ranks ranks(static_cast<int>(size), {{"shm_ring_size", "32K"}}, Ranks::Workers::local);
    run_every_trial(ranks, 4);
    for (const Group& group : ranks.groups)
      CHECK(ok(group.worker().describe()).endpoints.size() <= std::bit_width(size));
  }
}

TEST_CASE("all_to_all takes parts of any sizes") {
  const Ranks ranks(5, shm_and_tcp());
  exchange_sizes(ranks, [](int from, int to) { return static_cast<unsigned>(from * to); });
  exchange_sizes(ranks, [](int from, int) { return from == 3 ? 300 * kib + 1 : 7; });
  exchange_sizes(ranks, [](int, int to) { return to == 4 ? 40 * kib : 0; });
  exchange_sizes(ranks, [](int from, int to) { return from == 4 && to == 1 ? mib : 1; });
  exchange_sizes(ranks, [](int from, int to) { return from == to ? 100 * kib : 2; });
}

TEST_CASE("all_to_all keeps the type and the shape of each part") {
  const Ranks ranks(3);
  const std::array types{ElementType::int8, ElementType::complex128, ElementType::float16};
  for (const std::int64_t rows : {1, 2000}) {
    const std::array shapes{Shape{}, Shape{rows, 3}, Shape{2, 0, 5}};
    const auto part = [&](std::size_t from, std::size_t to) {
      const std::size_t bytes = ok(Tensor::byte_count(types.at(from), shapes.at(to)));
      return ok(Tensor::wrap(types.at(from), shapes.at(to), pattern(bytes, 3 * from + to)));
    };
    std::vector<Future<std::vector<Tensor>, SendError<std::vector<Tensor>>>> calls;
    for (std::size_t from = 0; from < 3; ++from) {
      std::vector<Tensor> parts(3);
      for (std::size_t to = 0; to < 3; ++to) parts[to] = part(from, to);
      calls.push_back(ranks.groups[from].all_to_all(std::move(parts)));
    }
    for (std::size_t to = 0; to < 3; ++to) {
      const std::vector<Tensor> parts = ok(calls[to].wait());
      for (std::size_t from = 0; from < 3; ++from) {
        const Tensor& got = parts.at(from);
        const Tensor sent = part(from, to);
        CHECK((got.type() == sent.type() && got.shape() == sent.shape()));
        CHECK((got.buffer().text() == sent.buffer().text()));
      }
    }
  }
}

TEST_CASE("gathered scalars make a vector") {
  const Ranks ranks(3);
  std::vector<Future<Tensor, SendError<Tensor>>> calls;
  calls.reserve(ranks.groups.size());
  for (const Group& group : ranks.groups)
    calls.push_back(group.all_gather(ok(Tensor::adopt({}, std::vector{10 * group.rank()}))));
  for (auto& call : calls) {
    const Tensor all = ok(call.wait());
    CHECK(all.shape() == Shape{3});
    CHECK(std::ranges::equal(ok(all.view<int>()), std::array{0, 10, 20}));
  }
}

TEST_CASE("an adopted vector can be released after a collective in place") {
  const Ranks ranks(3, shm_and_tcp());
  for (const std::size_t bytes : {small_size, medium_size, large_size}) {
    const std::size_t count = bytes / sizeof(int);
    for (const Collective collective :
         {Collective::all_reduce, Collective::reduce, Collective::broadcast}) {
      std::vector<Future<Tensor, SendError<Tensor>>> calls;
      for (const Group& group : ranks.groups) {
        Tensor data =
            ok(Tensor::adopt({static_cast<std::int64_t>(count)}, std::vector(count, group.rank())));
        calls.push_back(collective == Collective::all_reduce ? group.all_reduce(std::move(data))
                        : collective == Collective::reduce   ? group.reduce(0, std::move(data))
                                                             : group.broadcast(2, std::move(data)));
      }
      for (auto& call : calls) {
        const auto elements = ok(ok(call.wait()).into_buffer().release<std::vector<int>>());
        if (collective == Collective::reduce && &call != &calls.front()) continue;
        CHECK((elements == std::vector(count, collective == Collective::broadcast ? 2 : 3)));
      }
    }
  }
}

}  // namespace ferry::testing
