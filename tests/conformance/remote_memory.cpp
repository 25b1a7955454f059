#include <algorithm>
#include <random>

#include "tests/conformance/region_owner.hpp"

namespace ferry::testing {
namespace {

template <class T>
void check_atomics(const RemoteRegion& remote, std::size_t at) {
  const T top = T{1} << (8 * sizeof(T) - 2);
  ok(remote.atomic<T>(at, AtomicOp::swap, top));
  CHECK(ok(remote.atomic<T>(at, AtomicOp::add, T{12})) == top);
  CHECK(ok(remote.atomic<T>(at, AtomicOp::bit_or, T{6})) == top + 12);
  CHECK(ok(remote.atomic<T>(at, AtomicOp::bit_xor, T{3})) == top + 14);
  CHECK(ok(remote.atomic<T>(at, AtomicOp::bit_and, T{7})) == top + 13);
  CHECK(ok(remote.compare_swap<T>(at, T{4}, T{9})) == 5);
  CHECK(ok(remote.compare_swap<T>(at, T{5}, static_cast<T>(-1))) == 5);
  CHECK(ok(remote.atomic<T>(at, AtomicOp::add, T{1})) == static_cast<T>(-1));
  CHECK(ok(ok(remote.get(at, sizeof(T))).template as<T>()) == 0);
}

}  // namespace

TEST_CASE("puts and gets move exactly their range") {
  with_each_owner([](Owner& owner) {
    const RemoteRegion remote = owner.open();
    CHECK((remote.size() == region_size && remote.rights() == Rights::read_write));
    Buffer expected = pattern(counter);
    for (const std::size_t size :
         {std::size_t{0}, std::size_t{1}, std::size_t{8}, 64 * kib + 1, 5 * mib}) {
      const Bytes data = pattern(size, size).freeze();
      std::ranges::copy(data.bytes(), expected.bytes().begin() + 3);
      size % 2 == 0 ? ok(remote.put(3, data)) : ok(remote.put_copy(3, data.bytes()));
      const Buffer got = ok(remote.get(3, size));
      CHECK(has_pattern(got.bytes(), size, size));
      const Buffer seen = ok(owner.contents());
      CHECK((seen.text() == expected.text()));
    }
    const Buffer all = ok(remote.get_into(0, pattern(counter, 1)));
    CHECK((all.text() == expected.text()));
  });
}

TEST_CASE("served accesses work on the largest and the smallest ring") {
  for (const char* ring : {"16M", "32K"}) {
    const Owner owner({{"transports", "shm"}, {"shm_ring_size", ring}}, false);
    const RemoteRegion remote = owner.open();
    ok(remote.put(0, pattern(counter, 1)));
    const Buffer back = ok(remote.get(0, counter));
    CHECK(has_pattern(back.bytes(), counter, 1));
  }
}

TEST_CASE("long accesses hold up no message") {
  const Owner owner(each_link(), false);
  const RemoteRegion remote = owner.open();
  const Region local = owner.worker.expose(pattern(counter));
  const std::vector<Transfer> ranges(thinned(100U, 4U), {0, 0, counter});
  for (const auto batch : {&RemoteRegion::put_batch, &RemoteRegion::get_batch}) {
    auto moving = (remote.*batch)(local, ranges, {});
    static_cast<void>(owner.grant(Rights::read));
    CHECK_FALSE(moving.ready());
    ok(moving.wait());
  }
}

TEST_CASE("atomics of 32 and 64 bits touch their word alone") {
  with_each_owner([](Owner& owner) {
    const RemoteRegion remote = owner.open();
    const Buffer before = ok(remote.get(0, 32));
    check_atomics<std::uint64_t>(remote, 8);
    check_atomics<std::int64_t>(remote, 8);
    check_atomics<std::uint32_t>(remote, 16);
    check_atomics<std::int32_t>(remote, 16);
    const Buffer after = ok(remote.get(0, 32));
    CHECK((after.text().substr(0, 8) == before.text().substr(0, 8) &&
           after.text().substr(20) == before.text().substr(20)));
  });
}

TEST_CASE("a key holds on any endpoint and atomics from several processes add up") {
  const Options options = each_link();
  const Script add = [](Side& side) {
    const RemoteRegion remote = ok(side.peer().open(ok(side.peer().recv_value<RegionKey>("key"))));
    for (int count = 0; count < 3000; ++count)
      remote.atomic<std::uint64_t>(0, AtomicOp::add, 1).detach();
  };
  Pair pair(options, add);
  pair.add(add, Pair::Remote::local);
  const Region region = ok(pair.worker.allocate_region(8));
  const RegionKey key = ok(region.grant(Rights::read_write));
  auto all = region.wait_until(0, 9000);
  for (const Endpoint& peer : pair.endpoints) ok(peer.send_value("key", key));
  for (int count = 0; count < 3000; ++count) ok(region.atomic<std::uint64_t>(0, AtomicOp::add, 1));
  CHECK(ok(all.wait()) == 9000);
  pair.finish();
}

TEST_CASE("a signal comes after its data and wakes an owner that sleeps") {
  with_each_owner(
      [](Owner& owner) {
        const RemoteRegion remote = owner.open();
        for (std::uint64_t round = 1; round <= 6; ++round) {
          auto seen = owner.contents(3 * round);
          ok(owner.peer().flush());
          remote.put(0, pattern(counter, round), Signal{counter, 3}).detach();
          const Buffer contents = ok(seen.wait());
          CHECK(has_pattern(contents.bytes(), counter, round));
        }
        auto seen = owner.contents(99);
        ok(owner.peer().flush());
        const std::uint64_t plain = 99;
        ok(remote.put_copy(counter, std::as_bytes(std::span(&plain, 1))));
        ok(seen.wait());
      },
      {{"progress", "blocking"}});
}

TEST_CASE("a batch of scattered ranges lands before its notification") {
  with_each_owner([](Owner& owner) {
    const RemoteRegion remote = owner.open();
    const Region local = owner.worker.expose(pattern(counter, 9));
    const auto source = unsafe::view(local);
    Buffer expected = pattern(counter);
    std::vector<Transfer> ranges;
    std::mt19937 random(5);
    for (std::size_t offset = 0; offset < counter - mib;
         offset += ranges.back().size + random() % 100) {
      const std::size_t size = random() % (random() % 500 == 0 ? 200 * kib : 1000);
      ranges.push_back({counter - offset - size, offset, size});
      std::ranges::copy(source.subspan(ranges.back().local_offset, size),
                        expected.bytes().subspan(offset).begin());
    }
    REQUIRE(ranges.size() > 4000);
    auto seen = owner.contents(1);
    remote.put_batch(local, ranges, Signal{counter}).detach();
    const Buffer landed = ok(seen.wait());
    CHECK((landed.text() == expected.text()));

    const Region copy = ok(owner.worker.allocate_region(counter));
    ok(remote.get_batch(copy, ranges, Signal{counter}));
    CHECK(std::ranges::all_of(ranges, [&](const Transfer& range) {
      return std::memcmp(&unsafe::view(copy)[range.local_offset], &source[range.local_offset],
                         range.size) == 0;
    }));
    ok(remote.put_batch(local, {}, Signal{counter}));
    ok(owner.contents(3));
  });
}

TEST_CASE("a fence orders accesses before later ones and later messages") {
  with_each_owner([](Owner& owner) {
    const RemoteRegion remote = owner.open();
    auto before = remote.get(0, counter);
    owner.peer().fence().detach();
    remote.put(0, pattern(counter, 1)).detach();
    owner.worker.fence().detach();
    const Buffer seen = ok(owner.contents());
    CHECK(has_pattern(seen.bytes(), counter, 1));
    const Buffer old = ok(before.wait());
    CHECK(has_pattern(old.bytes(), counter));
  });
}

}  // namespace ferry::testing
