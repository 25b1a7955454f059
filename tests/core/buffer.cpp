#include <algorithm>
#include <thread>

#include "tests/support/testing.hpp"

namespace {

struct Pixels {
  std::unique_ptr<std::array<std::byte, 12>> data = std::make_unique<std::array<std::byte, 12>>();
};

struct alignas(256) Page {
  std::array<std::byte, 256> data{};
};

}  // namespace

template <>
struct ferry::OwnerTraits<Page> {
  static std::span<std::byte> bytes(Page& page) noexcept { return page.data; }
};

template <>
struct ferry::OwnerTraits<Pixels> {
  static std::span<std::byte> bytes(Pixels& pixels) noexcept { return *pixels.data; }
};

namespace ferry::testing {

TEST_CASE("allocated buffers are zeroed even when their memory is reused") {
  for (const std::size_t size : {std::size_t{0}, std::size_t{1}, 16 * kib, mib}) {
    static_cast<void>(pattern(size));
    const Buffer buffer = ok(Buffer::allocate(size));
    CHECK(std::ranges::count(buffer.bytes(), std::byte{0}) == size);
  }
}

TEST_CASE("an impossible allocation is an error") {
  check_mentions(fails(Buffer::allocate(std::size_t{1} << 62), Errc::out_of_memory),
                 "4611686018427387904");
}

TEST_CASE("adopting and releasing an owner copies nothing") {
  std::vector<double> numbers(1000, 0.5);
  const void* memory = numbers.data();
  Buffer buffer = Buffer::adopt(std::move(numbers));
  CHECK(buffer.size() == 8000);
  CHECK(static_cast<const void*>(buffer.bytes().data()) == memory);
  fails(buffer.release<std::string>(), Errc::invalid_argument);
  CHECK(static_cast<const void*>(ok(buffer.release<std::vector<double>>()).data()) == memory);
  CHECK(buffer.empty());

  Buffer short_text = Buffer::adopt(std::string("tiny"));
  const Buffer moved = std::move(short_text);
  CHECK(moved.text() == "tiny");
  Buffer pixels = Buffer::adopt(Pixels());
  CHECK(pixels.size() == 12);
  CHECK(ok(pixels.release<Pixels>()).data != nullptr);
}

TEST_CASE("an adopted owner keeps its alignment") {
  std::array<Buffer, 8> buffers;
  for (Buffer& buffer : buffers) {
    buffer = Buffer::adopt(Page());
    CHECK(reinterpret_cast<std::uintptr_t>(buffer.bytes().data()) % alignof(Page) == 0);
  }
}

TEST_CASE("the parts of a split share one allocation until the last is dropped") {
  std::string memory = "headtail";
  int releases = 0;
  Buffer head = unsafe::borrow(memory.data(), memory.size(), [&releases] { ++releases; });
  fails(head.split(9), Errc::invalid_argument);
  Buffer tail = ok(head.split(4));
  CHECK(head.text() == "head");
  CHECK(tail.text() == "tail");
  head = {};
  CHECK(releases == 0);
  std::thread([last = std::move(tail)] {}).join();
  CHECK(releases == 1);
}

TEST_CASE("a part of an owner cannot be released") {
  Buffer buffer = Buffer::adopt(std::string("headtail"));
  ok(buffer.split(4));
  check_mentions(fails(buffer.release<std::string>(), Errc::invalid_argument), "split");
  CHECK(buffer.text() == "head");
}

TEST_CASE("frozen bytes are shared and sliced within bounds") {
  Buffer buffer = Buffer::copy_of("hello, world");
  const std::byte* memory = buffer.bytes().data();
  const Bytes bytes = std::move(buffer).freeze();
  const Bytes world = ok(bytes.slice(7, 5));
  CHECK(world.text() == "world");
  CHECK(world.bytes().data() == memory + 7);
  CHECK(ok(bytes.slice(12, 0)).empty());
  fails(bytes.slice(7, 6), Errc::invalid_argument);
  fails(bytes.slice(2, SIZE_MAX), Errc::invalid_argument);
}

TEST_CASE("a buffer reads as a value only of its own size") {
  const Buffer buffer = Buffer::adopt(std::vector<std::int32_t>{-7});
  CHECK(ok(buffer.as<std::int32_t>()) == -7);
  fails(buffer.as<std::int16_t>(), Errc::truncated);
  fails(buffer.as<double>(), Errc::too_short);
}

}  // namespace ferry::testing
