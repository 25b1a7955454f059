// Keys that cover a list of ranges, and a key for each request.

#include <algorithm>
#include <csignal>
#include <fstream>
#include <thread>

#include "tests/conformance/region_owner.hpp"

namespace ferry::testing {
namespace {

/// What a key for `ranges` shows of `memory`.
std::string joined_ranges(const Buffer& memory, const std::vector<ByteRange>& ranges) {
  std::string bytes;
  for (const auto& [offset, size] : ranges) bytes += memory.text().substr(offset, size);
  return bytes;
}

void write_joined(Buffer& memory, const std::vector<ByteRange>& ranges, const Buffer& bytes) {
  std::size_t done = 0;
  for (const auto& [offset, size] : ranges) {
    std::ranges::copy(bytes.bytes().subspan(done, size), memory.bytes().subspan(offset).begin());
    done += size;
  }
}

/// Out of order, of every size, and so many that the list takes several frames.
std::vector<ByteRange> scattered_ranges() {
  std::vector<ByteRange> ranges{{3 * mib + 1, 600 * kib}, {17, 1}, {64, 0}, {mib, 64 * kib + 3}};
  for (std::size_t index = 0; index < 700; ++index)
    ranges.push_back({5 * mib - 100 * index, 1 + index % 99});
  ranges.push_back({2 * mib, 200 * kib});
  return ranges;
}

void check_spanning_accesses(Owner& owner) {
  const std::vector<ByteRange> data = scattered_ranges();
  std::vector<ByteRange> ranges = data;
  ranges.push_back({counter, 8});
  const RemoteRegion remote = ok(owner.peer().open(owner.grant_list(ranges)));
  if (testing_verbs()) {
    check_mentions(remote.why_served().value_or(""), "list of ranges");
  } else {
    CHECK(remote.why_served() == owner.open().why_served());
  }
  Buffer expected = pattern(counter);
  const std::size_t size = joined_ranges(expected, data).size();
  REQUIRE(remote.size() == size + 8);
  CHECK((text_of(ok(remote.get(0, size))) == joined_ranges(expected, data)));
  CHECK(text_of(ok(remote.get(600 * kib - 2, 9))) ==
        joined_ranges(expected, data).substr(600 * kib - 2, 9));

  auto seen = owner.contents(1);
  ok(remote.put(0, pattern(size, 1), Signal{size}));
  write_joined(expected, data, pattern(size, 1));
  CHECK((text_of(ok(seen.wait())) == expected.text()));

  const Region source = owner.worker.expose(pattern(size, 2));
  const Region target = ok(owner.worker.allocate_region(size));
  const std::size_t cut = 600 * kib + 77;
  const std::vector<Transfer> halves{{cut, cut, size - cut}, {0, 0, cut}};
  ok(remote.put_batch(source, halves, Signal{size}));
  ok(remote.get_batch(target, halves, Signal{size}));
  CHECK(has_pattern(unsafe::view(target), size, 2));
  write_joined(expected, data, pattern(size, 2));
  CHECK((text_of(ok(owner.contents(3))) == expected.text()));
  fails(remote.put_copy(size + 7, "no"), Errc::invalid_argument);
  fails(remote.get(size + 9, 0), Errc::invalid_argument);
  ok(remote.put_copy(size + 8, ""));
}

void check_words_and_revocation(Owner& owner) {
  // In the key, they start at 0, 4, 20 and 29.
  const RegionKey key = owner.grant_list({{104, 4}, {200, 16}, {51, 9}, {counter, 8}});
  const RemoteRegion remote = ok(owner.peer().open(key));
  const Buffer before = ok(owner.contents());
  const auto add = [&remote](std::size_t at) {
    return remote.atomic<std::uint64_t>(at, AtomicOp::add, 2);
  };
  check_mentions(fails(add(0), Errc::invalid_argument), "straddles");
  check_mentions(fails(add(8), Errc::invalid_argument), "not aligned");
  check_mentions(fails(add(30), Errc::invalid_argument), "not within");
  check_mentions(fails(remote.put_copy(0, "data", Signal{16}), Errc::invalid_argument),
                 "straddles");
  CHECK((text_of(ok(owner.contents())) == before.text()));

  CHECK(ok(add(29)) == 0);
  ok(remote.put_copy(21, "word", Signal{29}));
  const auto word = ok(Buffer::copy_of("word").as<std::uint32_t>());
  CHECK(ok(remote.compare_swap<std::uint32_t>(
            21, word, ok(Buffer::copy_of("next").as<std::uint32_t>()))) == word);
  ok(owner.peer().call("revoke", Buffer::copy_of(key.bytes())));
  fails(remote.put_copy(21, "late"), Errc::unauthorized);
  CHECK(text_of(ok(owner.contents(3))).substr(52, 4) == "next");
}

/// The files of regions of `size` bytes that a process has mapped, and their resident KiB.
std::pair<int, long> mapped_regions(pid_t process, std::size_t size) {
  std::ifstream maps("/proc/" + std::to_string(process) + "/smaps");
  std::pair<int, long> found;
  bool is_region = false;
  for (std::string line; std::getline(maps, line);) {
    if (line.starts_with("Size:")) is_region = std::stoul(line.substr(5)) * kib == size + 64 * kib;
    if (is_region && line.starts_with("Rss:"))
      found = {found.first + 1, found.second + std::stol(line.substr(4))};
  }
  return found;
}

}  // namespace

TEST_CASE("a key for a list of ranges reaches those, joined in order, and nothing else") {
  with_each_owner([](Owner& owner) {
    check_spanning_accesses(owner);
    ok(owner.open().atomic<std::uint64_t>(counter, AtomicOp::swap, 0));
    check_words_and_revocation(owner);
  });
}

TEST_CASE("a list of ranges is checked, and may have as many as its limit") {
  const Node node({{"transports", testing_verbs() ? "verbs" : "shm"}, {"shm_ring_size", "32K"}});
  const Loopback ends(node.worker);
  const Region region = ok(node.worker.allocate_region(mib));
  const auto refusal = [&region](std::vector<ByteRange> ranges) {
    return fails(region.grant(Rights::read, std::move(ranges)), Errc::invalid_argument);
  };
  check_mentions(refusal({}), "is empty");
  check_mentions(refusal({{0, 1}, {mib, 1}}), "range 1 of the key");
  check_mentions(refusal({{8, SIZE_MAX}}), "not within");
  check_mentions(refusal({{50, 10}, {0, 8}, {40, 11}}), "ranges 0 and 2 of the key overlap");
  fails(region.grant(Rights(), {{0, 1}}), Errc::invalid_argument);
  CHECK(ok(ends.client.open(ok(region.grant(Rights::read, {{9, 0}, {3, 0}})))).size() == 0);
  const auto adjacent =
      ok(ends.client.open(ok(region.grant(Rights::read_write, {{8, 3}, {11, 5}}))));
  CHECK(ok(adjacent.atomic<std::uint64_t>(0, AtomicOp::add, 1)) == 0);

  std::vector<ByteRange> most(65536);
  for (std::size_t index = 0; index < most.size(); ++index) most[index] = {mib - 1 - 2 * index, 1};
  const RegionKey key = ok(region.grant(Rights::read, most));
  ends.client.open(key).detach();
  const RemoteRegion remote = ok(ends.client.open(key));
  ok(region.write(most.back().offset, "z"));
  CHECK(text_of(ok(remote.get(65534, 2))) == std::string("\0z", 2));
  fails(remote.put_copy(0, "x"), Errc::unauthorized);
  most.push_back({0, 1});
  check_mentions(refusal(most), "at most 65536 ranges");
}

TEST_CASE("keys share a mapping, which holds no memory once its region has gone") {
  constexpr std::size_t size = 5 * mib + 64 * kib;
  const Pair pair({{"transports", "shm"}}, [](Side& side) {
    while (const auto key = side.peer().recv_value<RegionKey>("key").wait()) {
      const Bytes data = pattern(size).freeze();
      ok(ok(side.peer().open(*key)).put(0, data));
      side.tell();
    }
  });
  const pid_t peer = pair.process().id();
  Region region = ok(pair.worker.allocate_region(size));
  const RegionKey first = ok(region.grant(Rights::write));
  const RegionKey second = ok(region.grant(Rights::write, {{mib, size - mib}, {0, mib}}));
  for (const RegionKey& key : {first, second}) {
    ok(pair.peer().send_value("key", key));
    pair.hear();
    ok(region.revoke(key));
    const auto [files, resident] = mapped_regions(peer, size);
    CHECK(files == 1);
    CHECK(resident >= 5 * 1024);
  }

  pair.process().signal(SIGSTOP);
  Buffer memory = ok(std::move(region).close());
  CHECK((memory.text().substr(mib) == text_of(pattern(size)).substr(0, size - mib)));
  memory = {};
  CHECK(mapped_regions(peer, size).second <= 64);
  pair.process().signal(SIGCONT);
  const auto deadline = std::chrono::steady_clock::now() + 20s;
  while (mapped_regions(peer, size).first > 0) {
    REQUIRE(std::chrono::steady_clock::now() < deadline);
    std::this_thread::sleep_for(20ms);
  }
}

}  // namespace ferry::testing
