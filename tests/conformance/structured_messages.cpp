#include <random>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

void echo_frames(Side& side) {
  while (auto message = side.worker.recv_frames(any_tag).wait()) {
    ok(message->sender.send_frames(message->tag, std::move(message->frames)));
    if (message->tag == "last") return;
  }
}

void check_round_trip(const Endpoint& peer, const std::vector<std::size_t>& sizes) {
  std::vector<Buffer> frames;
  frames.reserve(sizes.size());
  for (const std::size_t size : sizes) frames.push_back(pattern(size, frames.size()));
  ok(peer.send_frames(1, std::move(frames)));
  const Frames back = ok(peer.recv_frames(1));
  REQUIRE(back.frames.size() == sizes.size());
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    const auto bytes = back.frames[index].bytes();
    REQUIRE((has_pattern(bytes, sizes[index], index) &&
             reinterpret_cast<std::uintptr_t>(bytes.data()) % 16 == 0));
  }
}

}  // namespace

TEST_CASE("a message of frames arrives whole") {
  Pair pair(each_link(), echo_frames);
  for (const std::vector<std::size_t>& sizes :
       std::vector<std::vector<std::size_t>>{{},
                                             {0},
                                             {5},
                                             {0, 0, 1, 0},
                                             {3, 16, 17},
                                             {20 * kib, 1, 30 * kib},
                                             {1, 3 * mib + 1, 0, 7, mib}}) {
    check_round_trip(pair.peer(), sizes);
  }
  std::mt19937 random(3);
  for (const std::size_t count : {std::size_t{62}, std::size_t{63}, std::size_t{130}, max_frames}) {
    std::vector<std::size_t> sizes(count);
    for (std::size_t& size : sizes) size = 1 + random() % 15;
    check_round_trip(pair.peer(), sizes);
  }
  ok(pair.peer().send_copy("last", "a plain message"));
  const Frames single = ok(pair.peer().recv_frames("last"));
  CHECK((single.frames.size() == 1 && single.frames[0].text() == "a plain message"));
  pair.finish();
}

TEST_CASE("a failed send gives its frames or its tensor back") {
  const Pair pair(each_link(), [](Side&) {});
  CHECK(
      fails(pair.peer().send_frames(1, std::vector<Bytes>(max_frames + 1)), Errc::invalid_argument)
          .buffer.size() == max_frames + 1);
  CHECK(pair.await_ending().code() == Errc::peer_closed);
  const auto frames =
      fails(pair.peer().send_frames(1, std::vector{Bytes::copy_of("kept")}), Errc::peer_closed);
  CHECK(frames.buffer.at(0).text() == "kept");
  const auto tensor =
      fails(pair.peer().send_tensor(1, ok(Tensor::allocate(ElementType::int8, {4, 2}))),
            Errc::peer_closed);
  CHECK(tensor.buffer.shape() == Shape{4, 2});
}

TEST_CASE("a receive of the wrong kind or a dropped one leaves the message in its place") {
  const Pair pair(each_link(), [](Side& side) {
    side.hear();
    ok(side.peer().send_frames(1, std::vector{Bytes::copy_of("a"), pattern(mib).freeze()}));
    ok(side.peer().send_tensor(1, ok(Tensor::wrap(ElementType::int32, {512, 512}, pattern(mib)))));
    ok(side.peer().send_value(1, std::int32_t{7}));
  });
  const Endpoint& peer = pair.peer();
  auto early = peer.recv(1);
  pair.tell();
  check_mentions(fails(early.wait(), Errc::wrong_type), "recv_frames");
  fails(peer.recv_tensor(1), Errc::wrong_type);
  fails(ok(peer.probe(1)).recv(), Errc::wrong_type);
  static_cast<void>(ok(when_all(peer.recv_frames(1))));
  const Frames frames = ok(peer.recv_frames(1));
  CHECK(has_pattern(frames.frames.at(1).bytes(), mib));

  check_mentions(fails(peer.recv_into(1, pattern(mib)), Errc::wrong_type), "recv_tensor");
  static_cast<void>(ok(when_all(peer.recv_tensor(1))));
  const Tensor tensor = ok(peer.recv_tensor(1));
  CHECK((tensor.shape() == Shape{512, 512} && has_pattern(tensor.bytes(), mib)));

  fails(peer.recv_value<std::int64_t>(1), Errc::too_short);
  static_cast<void>(ok(when_all(peer.recv_value<std::int32_t>(1))));
  peer.recv_value<std::int32_t>(1).detach();
  CHECK(ok(peer.recv_value<std::int32_t>(1)) == 7);
  fails(peer.recv_value<std::int32_t>(1), Errc::peer_closed);
}

TEST_CASE("scalars and empty tensors keep their shapes") {
  const Node node(each_link());
  const Loopback ends(node.worker);
  for (const Shape& shape : {Shape{}, Shape{0}, Shape{3, 0, 2}, Shape(Tensor::max_rank, 1)}) {
    ok(ends.client.send_tensor("t", ok(Tensor::allocate(ElementType::complex128, shape))));
    CHECK(ok(ends.server.recv_tensor("t")).shape() == shape);
  }
}

TEST_CASE("a buffer is viewed only as whole and aligned elements") {
  Buffer buffer = pattern(17);
  fails(buffer.view<std::int32_t>(), Errc::wrong_type);
  Buffer rest = ok(buffer.split(1));
  fails(rest.view<std::int32_t>(), Errc::wrong_type);
  CHECK(ok(rest.view<char>()).size() == 16);
}

TEST_CASE("a message of the wrong form fails one any-source receive, and stops no other peer") {
  const Node node(each_link());
  const Loopback odd(node.worker);
  const Loopback plain(node.worker);
  ok(odd.client.send_frames("job", std::vector{Bytes::copy_of("a"), Bytes::copy_of("b")}));
  ok(odd.client.flush());
  ok(plain.client.send_copy("job", "plain"));
  ok(plain.client.flush());
  fails(node.worker.recv("job"), Errc::wrong_type);
  fails(node.worker.recv_tensor("job"), Errc::wrong_type);
  fails(node.worker.recv_tensor("job").timeout(0s), Errc::timed_out);
  CHECK(text_of(ok(node.worker.recv("job"))) == "plain");
  fails(odd.server.recv("job"), Errc::wrong_type);
  CHECK(ok(node.worker.recv_frames("job")).frames.size() == 2);
}

}  // namespace ferry::testing
