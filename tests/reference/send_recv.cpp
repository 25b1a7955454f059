#include "tests/reference/matrix.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {

TEST_CASE("bytes are echoed exactly in both modes") {
  in_both_modes([](const Options& options) {
    const Pair pair(options, echo);
    for (const std::size_t size : element_counts) {
      const Bytes sent = pattern(size, size).freeze();
      ok(pair.peer().send(1, sent));
      const Filled back = ok(pair.peer().recv_exact(1, ok(Buffer::allocate(size))));
      CHECK(same_bytes(back.buffer.bytes(), sent.bytes()));
    }
  });
}

TEST_CASE_TEMPLATE("typed arrays are echoed exactly in both modes", T, std::uint8_t, std::int64_t,
                   double) {
  static const Buffer noise = pattern(element_counts.back() * sizeof(T));
  in_both_modes([](const Options& options) {
    const Pair pair(options, echo);
    for (const std::size_t count : element_counts) {
      const std::span<const T> sent = ok(noise.view<T>()).first(count);
      ok(pair.peer().send_values(1, sent));
      const Message back = ok(pair.peer().recv(1));
      CHECK(same_bytes(std::as_bytes(ok(back.data.view<T>())), std::as_bytes(sent)));
    }
  });
}

TEST_CASE("an exact receive of 100 bytes that gets 3 names both lengths") {
  in_both_modes([](const Options& options) {
    const Pair pair(options, echo);
    ok(pair.peer().send_copy(1, "abc"));
    const RecvError error =
        fails(pair.peer().recv_exact(1, ok(Buffer::allocate(100))), Errc::too_short);
    check_mentions(error, "expected 100 bytes, but the message has 3");
  });
}

TEST_CASE("an object arrives without its size being known") {
  in_both_modes([](const Options& options) {
    const Pair pair(options, echo);
    ok(pair.peer().send(1, pattern(123'457)));
    CHECK(has_pattern(ok(pair.peer().recv(1)), 123'457));
  });
}

TEST_CASE("an object of unknown size arrives in the caller's allocator") {
  in_both_modes([](const Options& options) {
    const Pair pair(options, echo);
    for (const std::size_t size : {std::size_t{5}, std::size_t{123'457}}) {
      ok(pair.peer().send(1, pattern(size)));
      Message message = ok(pair.peer().recv(1, allocate_own));
      const OwnMemory own = ok(message.data.release<OwnMemory>());
      CHECK(has_pattern(std::as_bytes(std::span(own)), size));
    }
  });
}

}  // namespace ferry::testing
