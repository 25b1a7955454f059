#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

struct Point {
  double x;
  double y;
};

/// Either side of every threshold: a ring's line, the eager limits, a chunk, a slice.
constexpr std::array sizes{std::size_t{0},  std::size_t{1}, std::size_t{8}, std::size_t{40},
                           std::size_t{41}, 4 * kib,        16 * kib,       16 * kib + 1,
                           32 * kib + 1,    64 * kib,       64 * kib + 1,   512 * kib + 1,
                           2 * mib + 3,     16 * mib};

std::size_t mixed_size(std::uint64_t index) { return sizes.at(index * 7919 % (sizes.size() - 2)); }

}  // namespace
}  // namespace ferry::testing

template <>
inline constexpr bool ferry::enable_wire_safe<ferry::testing::Point> = true;

namespace ferry::testing {

TEST_CASE("every size comes back exactly in every idle mode") {
  const Options link = each_link();
  for (const char* mode : {"adaptive", "polling", "blocking"}) {
    Options options = link;
    options.emplace_back("progress", mode);
    Pair pair(options, echo);
    for (const std::size_t size : sizes) {
      if (size > thinned(size, 3 * mib)) continue;
      CAPTURE(size);
      ok(pair.peer().send(size, pattern(size, size)));
      CHECK(has_pattern(ok(pair.peer().recv(size)), size, size));

      auto posted_first = pair.peer().recv_exact(size, ok(Buffer::allocate(size)));
      ok(pair.peer().send_sync(size, pattern(size, 1).freeze()));
      const Filled filled = ok(posted_first.wait());
      CHECK(has_pattern(filled.buffer.bytes(), size, 1));
    }
    ok(pair.take_peer().close());
    pair.finish();
  }
}

TEST_CASE("a message beyond 4 GiB arrives") {
  if (std::getenv("TEST_VERBS_GUEST") != nullptr) return skip("4 GiB would take the guest minutes");
  constexpr std::size_t size = 4096 * mib + 4096;
  // Both sides map the same few pages over and over, so this needs little memory.
  static constexpr std::size_t period = 8 * mib;
  static const auto looped = [](std::uint64_t seed) {
    const int file = ::memfd_create("period", MFD_CLOEXEC);
    const Buffer contents = pattern(period, seed);
    REQUIRE(::write(file, contents.bytes().data(), period) == period);
    auto* memory = static_cast<char*>(
        ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    for (std::size_t offset = 0; offset + period <= size; offset += period) {
      REQUIRE(::mmap(memory + offset, period, PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) != MAP_FAILED);
    }
    REQUIRE(::mprotect(memory + size - 4096, 4096, PROT_READ | PROT_WRITE) == 0);
    ::close(file);
    return unsafe::borrow(memory, size, [memory] { ::munmap(memory, size); });
  };
  Pair pair(each_link(), [](Side& side) {
    Buffer huge = looped(1);
    huge.bytes().back() = std::byte{42};
    ok(side.peer().send(1, std::move(huge)));
  });
  const Filled filled = ok(pair.peer().recv_into(1, looped(2)));
  CHECK(filled.size == size);
  CHECK(has_pattern(filled.buffer.bytes().first(period), period, 1));
  CHECK(filled.buffer.bytes().back() == std::byte{42});
  pair.finish();
}

TEST_CASE("one sender's messages match in send order whatever their size") {
  constexpr std::uint64_t count = 600;
  Pair pair(each_link(), [](Side& side) {
    for (std::uint64_t index = 0; index < count; ++index)
      side.peer().send(7, pattern(mixed_size(index), index)).detach();
    ok(side.take_peer().close());
  });
  std::vector<Future<Message>> early;
  early.reserve(count / 2);
  for (std::uint64_t index = 0; index < count / 2; ++index) early.push_back(pair.peer().recv(7));
  for (std::uint64_t index = 0; index < count; ++index) {
    const Message message =
        ok(index < early.size() ? early[index].wait() : pair.peer().recv(any_tag).wait());
    REQUIRE(has_pattern(message, mixed_size(index), index));
  }
  pair.finish();
}

TEST_CASE("masks and names and channels select messages") {
  static constexpr Channel library("a library");
  Pair pair(each_link(), [](Side& side) {
    ok(side.peer().send_copy(Tag(0x1234).in(library), "library"));
    ok(side.peer().send_copy("greeting", "named"));
    ok(side.peer().send_copy(Tag("greeting").value(), "the hash as a number"));
    ok(side.peer().send_copy(0x1234, "first"));
    ok(side.peer().send_copy(0x1299, "second"));
    ok(side.peer().send_value(UINT64_MAX, Point{1.5, -2}));
  });
  const Endpoint& peer = pair.peer();
  CHECK(ok(ok(peer.recv(UINT64_MAX)).data.as<Point>()).y == -2);
  CHECK(text_of(ok(peer.recv(TagPattern::masked(0x12ff, ~std::uint64_t{0xff})))) == "first");
  CHECK(ok(peer.recv(TagPattern::masked(0x1200, 0xff00))).tag == Tag(0x1299));
  CHECK(text_of(ok(peer.recv(TagPattern::masked(0, 0)))) == "the hash as a number");
  CHECK(ok(peer.recv(any_tag)).tag == Tag(std::string("greeting")));
  fails(peer.recv(any_tag), Errc::peer_closed);
  CHECK(text_of(ok(peer.recv(any_tag.in(library)))) == "library");
  pair.finish();
}

TEST_CASE("the earliest posted receive wins across patterns and sources") {
  Pair pair(each_link(), echo);
  auto other_tag = pair.peer().recv(6);
  auto first = pair.worker.recv(any_tag);
  auto second = pair.peer().recv(5);
  auto third = pair.worker.recv(TagPattern::masked(1, 1));
  for (const char* text : {"one", "two", "three"}) ok(pair.peer().send_copy(5, text));
  CHECK(text_of(ok(third.wait())) == "three");
  CHECK(text_of(ok(second.wait())) == "two");
  CHECK(text_of(ok(first.wait())) == "one");
  CHECK_FALSE(other_tag.ready());
}

TEST_CASE("an endpoint sees its own peer and a worker sees any and names it") {
  Pair pair(each_link(), echo);
  pair.add(echo);
  auto from_first = pair.endpoints[0].recv(1);
  ok(pair.endpoints[1].send(1, pattern(mib)));
  const auto message = ok(pair.worker.recv(1));
  CHECK(message.sender == pair.endpoints[1]);
  CHECK(has_pattern(message, mib));
  CHECK_FALSE(from_first.ready());

  ok(pair.endpoints[0].send_copy(2, "abc"));
  ok(pair.endpoints[1].send_copy(3, "defg"));
  const auto into = ok(pair.worker.recv_into(2, ok(Buffer::allocate(10))));
  CHECK(into.sender == pair.endpoints[0]);
  CHECK(into.size == 3);
  CHECK(ok(pair.worker.recv_exact(3, ok(Buffer::allocate(4)))).sender == pair.endpoints[1]);
}

TEST_CASE("a message of the wrong size is reported with both lengths and only it is consumed") {
  Pair pair(each_link({{"receive_budget", "4M"}}), echo);
  const Endpoint& peer = pair.peer();
  for (const std::size_t size : {std::size_t{101}, mib, 8 * mib}) {
    auto receiving = peer.recv_into(1, Buffer::adopt(std::vector<char>(100)));
    ok(peer.send(1, pattern(size)));
    ok(peer.send_copy(1, "abc"));
    ok(peer.send_copy(1, "next"));
    RecvError too_long = fails(receiving.wait(), Errc::truncated);
    CHECK(too_long.message_size == size);
    check_mentions(too_long, "expected 100 bytes, but the message has " + std::to_string(size));

    RecvError too_short = fails(peer.recv_exact(1, std::move(too_long.buffer)), Errc::too_short);
    check_mentions(too_short, "expected 100 bytes, but the message has 3");

    Filled filled = ok(peer.recv_into(1, std::move(too_short.buffer)));
    CHECK(filled.buffer.text().substr(0, filled.size) == "next");
    CHECK(ok(filled.buffer.release<std::vector<char>>()).size() == 100);
  }
}

TEST_CASE("a probe reserves a message and dropping it puts the message back") {
  Pair pair(each_link(), echo);
  const Endpoint& peer = pair.peer();
  fails(peer.probe(any_tag).timeout(0s), Errc::timed_out);
  for (const std::size_t size : {std::size_t{5}, mib}) {
    for (std::uint64_t seed = 0; seed < 3; ++seed) ok(peer.send(9, pattern(size, seed)));
    {
      const Probe first = ok(pair.worker.probe(any_tag));
      CHECK(first.size() == size);
      CHECK(first.tag() == Tag(9));
      CHECK(first.sender() == peer);
      CHECK(has_pattern(ok(ok(peer.probe(9)).recv()), size, 1));
    }
    const Filled filled = ok(ok(peer.probe(9).timeout(0s)).recv_into(ok(Buffer::allocate(size))));
    CHECK(has_pattern(filled.buffer.bytes(), size, 0));
    CHECK(has_pattern(ok(peer.recv(9)), size, 2));
  }
}

TEST_CASE("a send is done without a receive but send_sync is not") {
  Pair pair(each_link(), [](Side& side) {
    side.hear();
    CHECK(text_of(ok(side.peer().recv(2))) == "sync");
    CHECK(has_pattern(ok(side.peer().recv(1)), 4 * mib));
  });
  auto matched = pair.peer().send_sync(2, Buffer::copy_of("sync"));
  ok(pair.peer().send(1, pattern(4 * mib)));
  CHECK_FALSE(matched.ready());
  pair.tell();
  ok(matched.wait());
  pair.finish();
}

TEST_CASE("borrowed memory is released by the time its send is done") {
  Pair pair(each_link(), echo);
  for (const std::size_t size : {std::size_t{8}, mib}) {
    std::vector<char> memory(size, 'a');
    std::atomic<int> releases = 0;
    ok(pair.peer().send(1, unsafe::borrow(memory.data(), size, [&releases] { ++releases; })));
    CHECK(releases == 1);
    std::ranges::fill(memory, 'b');
    auto copying = pair.peer().send_copy(1, std::as_bytes(std::span(memory)));
    std::ranges::fill(memory, 'c');
    CHECK(text_of(ok(pair.peer().recv(1))) == std::string(size, 'a'));
    CHECK(text_of(ok(pair.peer().recv(1))) == std::string(size, 'b'));
    ok(copying.wait());
  }
}

TEST_CASE("a message too large for memory fails on both sides and blocks nothing") {
  Pair pair(each_link({{"max_message_size", "1024 TiB"}}), [](Side& side) {
    // No byte of it is ever read.
    char start = 0;
    const auto refused =
        fails(side.peer().send(1, unsafe::borrow(&start, std::size_t{1} << 50, [] {})),
              Errc::out_of_memory);
    CHECK(refused.buffer.size() == std::size_t{1} << 50);
    ok(side.peer().send_copy(1, "next"));
    ok(side.peer().flush());
    fails(side.take_peer().close(), Errc::closed);
  });
  fails(pair.worker.recv(any_tag), Errc::out_of_memory);
  CHECK(text_of(ok(pair.worker.recv(any_tag))) == "next");
  pair.finish();
}

}  // namespace ferry::testing
