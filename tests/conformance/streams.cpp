#include <csignal>
#include <random>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

void echo_stream(Side& side) {
  const Stream stream = side.peer().stream();
  for (Buffer bytes = ok(stream.read_some()); !bytes.empty(); bytes = ok(stream.read_some()))
    stream.write(std::move(bytes)).detach();
  ok(stream.finish());
}

std::string read_text(const Stream& stream, std::size_t size) {
  const Buffer bytes = ok(stream.read_exact(ok(Buffer::allocate(size))));
  return std::string(bytes.text());
}

}  // namespace

TEST_CASE("a stream keeps its bytes in order however they are cut") {
  Pair pair(each_link(), echo_stream);
  const Stream stream = pair.peer().stream();
  const Bytes all = pattern(12 * mib).freeze();
  std::mt19937 random(7);
  const auto next_size = [&random](std::size_t left) {
    return std::min<std::size_t>(left, random() % (random() % 4 == 0 ? mib : 50));
  };
  for (std::size_t offset = 0, size = 0; offset < all.size(); offset += size) {
    size = next_size(all.size() - offset);
    stream.write(ok(all.slice(offset, size))).detach();
  }
  ok(stream.finish());
  check_mentions(fails(stream.write_copy("more"), Errc::closed), "finished");

  std::string back;
  while (back.size() < all.size()) {
    const std::size_t size = 1 + next_size(all.size() - back.size() - 1);
    if (random() % 2 == 0) {
      back += read_text(stream, size);
    } else {
      const Read read = ok(stream.read_some(ok(Buffer::allocate(size))));
      REQUIRE((read.size > 0 && read.buffer.size() == size));
      back += read.buffer.text().substr(0, read.size);
    }
  }
  CHECK((back == all.text()));
  CHECK(ok(stream.read_some(Buffer::copy_of("x"))).size == 0);
  CHECK(ok(stream.read_some()).empty());
  pair.finish();
}

TEST_CASE("a read that fails or is dropped takes no byte") {
  Pair pair(each_link(), echo_stream);
  const Stream stream = pair.peer().stream();
  ok(stream.write_copy("abcdef"));
  CHECK(read_text(stream, 1) == "a");
  CHECK(fails(stream.read_exact(ok(Buffer::allocate(10))).timeout(5ms), Errc::timed_out)
            .buffer.size() == 10);
  static_cast<void>(ok(when_all(stream.read_exact(ok(Buffer::allocate(2))))));
  fails(stream.read_some(Buffer()), Errc::invalid_argument);
  fails(pair.peer().recv(any_tag).timeout(0s), Errc::timed_out);
  ok(stream.finish());
  const RecvError error = fails(stream.read_exact(ok(Buffer::allocate(10))), Errc::too_short);
  CHECK(error.message_size == 5);
  CHECK(read_text(stream, 5) == "bcdef");
  pair.finish();
}

TEST_CASE("a stream that was not finished ends with the connection") {
  const Pair pair(each_link(), [](Side& side) { ok(side.peer().stream().write_copy("cut")); });
  const Stream stream = pair.peer().stream();
  fails(stream.read_exact(ok(Buffer::allocate(4))), Errc::peer_closed);
  CHECK(read_text(stream, 3) == "cut");
  fails(stream.read_some(), Errc::peer_closed);
}

TEST_CASE("no bytes are read from behind a part that was lost") {
  const Pair pair(each_link({{"receive_budget", "256K"}, {"log_level", "error"}}), [](Side& side) {
    const Stream stream = side.peer().stream();
    ok(stream.write_copy("before"));
    stream.write(pattern(mib)).detach();
    ok(stream.write_copy("after"));
    side.tell();
    idle(side);
  });
  pair.hear();
  pair.process().signal(SIGKILL);
  CHECK(pair.await_ending().code() == Errc::peer_lost);
  const Stream stream = pair.peer().stream();
  CHECK(read_text(stream, 6) == "before");
  fails(stream.read_some(), Errc::peer_lost);
}

TEST_CASE("a dropped write that failed stops the stream") {
  const Pair pair(each_link({{"send_queue_length", "1"}, {"log_level", "off"}}), idle);
  const Stream stream = pair.peer().stream();
  pair.process().signal(SIGSTOP);
  auto first = stream.write(pattern(mib));
  stream.write(pattern(mib)).detach();
  pair.process().signal(SIGCONT);
  ok(first.wait());
  check_mentions(fails(stream.write_copy("x"), Errc::queue_full), "an earlier write");
}

TEST_CASE("finished reads that are dropped go back in the stream's order") {
  const Pair pair(each_link(), [](Side& side) { ok(side.peer().stream().write_copy("abcdefg")); });
  const Stream stream = pair.peer().stream();
  std::vector<Future<Buffer, RecvError>> reads(3);
  for (auto& read : reads) read = stream.read_exact(ok(Buffer::allocate(2)));
  reads = ok(when_all(std::move(reads)));
  for (auto& read : reads) std::move(read).detach();
  CHECK(read_text(stream, 7) == "abcdefg");
}

}  // namespace ferry::testing
