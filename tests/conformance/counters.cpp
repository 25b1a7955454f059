#include <algorithm>
#include <numeric>
#include <random>

#include "tests/support/pair.hpp"

namespace ferry::testing {

TEST_CASE("each of many counters ends exactly the waits that it has reached") {
  const std::size_t counters = thinned<std::size_t>(1000, 100);
  const Node node(each_link());
  const Loopback ends(node.worker);
  const Region region = ok(node.worker.allocate_region(counters * 8));
  std::vector<Future<std::uint64_t>> for_one;
  std::vector<Future<std::uint64_t>> for_two;
  for (std::size_t index = 0; index < counters; ++index) {
    for_two.push_back(region.wait_until(index * 8, 2));
    for_one.push_back(region.wait_until(index * 8, 1));
  }
  const RemoteRegion remote = ok(ends.client.open(ok(region.grant(Rights::read_write))));
  std::vector<std::size_t> order(counters);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(1));
  for (const std::size_t index : order) {
    CHECK_FALSE(for_one[index].ready());
    if (index % 3 == 0) ok(region.atomic<std::uint64_t>(index * 8, AtomicOp::add, 1));
    if (index % 3 == 1) ok(remote.put_copy(0, "", Signal{index * 8}));
    if (index % 3 == 2) ok(remote.put_copy(index * 8, "\1"));
    CHECK(ok(std::move(for_one[index]).timeout(30s)) == 1);
  }
  CHECK(std::ranges::none_of(for_two, &Future<std::uint64_t>::ready));

  // A write that starts inside a counter changes it too.
  ok(region.write(9, std::string(region.size() - 9, '\1')));
  for (std::size_t index = 1; index < counters; ++index) ok(std::move(for_two[index]).timeout(30s));
  CHECK_FALSE(for_two[0].ready());
}

}  // namespace ferry::testing
