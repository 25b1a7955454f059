#include <algorithm>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

/// Rank 0 of two. Its calls wait for their connection until the test lets rank 1 arrive.
struct HalfFormedGroup {
  explicit HalfFormedGroup(const Options& options = {}) : node(options) {}

  [[nodiscard]] Group arrive() const { return ok(Group::from_addresses(late, 1, addresses)); }

  Node node;
  Worker late = ok(node.context.spawn_worker());
  std::vector<WorkerAddress> addresses{ok(node.worker.address()), ok(late.address())};
  Group first = ok(Group::from_addresses(node.worker, 0, addresses));
};

std::vector<Buffer> frames_of_two_patterns() {
  std::vector<Buffer> frames;
  frames.push_back(pattern(3, 1));
  frames.push_back(pattern(100 * kib, 2));
  return frames;
}

Tensor two_by_three() { return ok(Tensor::wrap(ElementType::int32, {2, 3}, pattern(24))); }

/// Each kind of tagged send under one tag, and then each kind of active message under one id.
void send_each_kind(const Group& group, int to) {
  std::string data = "copied";
  std::string header = "head";
  group.send_sync(to, 1, Buffer::copy_of("first")).detach();
  group.send_sync(to, 1, Bytes::copy_of("second")).detach();
  group.send_frames(to, 1, frames_of_two_patterns()).detach();
  group.send_frames(to, 1, std::vector{Bytes::copy_of("a"), Bytes::copy_of("bc")}).detach();
  group.send_tensor(to, 1, two_by_three()).detach();
  group.send_copy(to, 1, data).detach();
  group.am_send(to, 1, pattern(100 * kib), header).detach();
  group.am_send(to, 1, Bytes::copy_of("shared"), header).detach();
  group.am_send_copy(to, 1, data, header).detach();
  std::ranges::fill(data, 'x');
  std::ranges::fill(header, 'x');
}

Result<Buffer> allocate_as_string(const Allocation& wanted) {
  return Buffer::adopt(std::string(wanted.size, ' '));
}

/// The receives that match `send_each_kind` only if both keep their order.
struct EachKindOfReceive {
  EachKindOfReceive(const Group& group, int from)
      : probed(group.probe(from, 1)),
        exact(group.recv_exact(from, 1, pattern(6))),
        owned_frames(group.recv_frames(from, 1)),
        shared_frames(group.recv_frames(from, 1)),
        tensor(group.recv_tensor(from, 1, ElementType::int32)),
        allocated(group.recv(from, 1, allocate_as_string)),
        active_probe(group.am_probe(from, 1)),
        shared_active(group.am_recv(from, 1)),
        copied_active(group.am_recv(from, 1)) {}

  void check() {
    CHECK(text_of(ok(ok(probed.wait()).recv())) == "first");
    CHECK(text_of(ok(exact.wait()).buffer) == "second");
    const Frames owned = ok(owned_frames.wait());
    CHECK(has_pattern(owned.frames.at(1).bytes(), 100 * kib, 2));
    CHECK(text_of(ok(shared_frames.wait()).frames.at(1)) == "bc");
    const Tensor matrix = ok(tensor.wait());
    CHECK((matrix.shape() == Shape{2, 3} && has_pattern(matrix.bytes(), 24)));
    CHECK(ok(ok(allocated.wait()).data.release<std::string>()) == "copied");
    const ActiveMessage large = ok(ok(active_probe.wait()).recv());
    CHECK((text_of(large.header) == "head" && has_pattern(large.data.bytes(), 100 * kib)));
    const ActiveMessage shared = ok(shared_active.wait());
    CHECK(text_of(shared.header) + text_of(shared.data) == "headshared");
    const ActiveMessage copied = ok(copied_active.wait());
    CHECK(text_of(copied.header) + text_of(copied.data) == "headcopied");
  }

  Future<Probe> probed;
  Future<Filled, RecvError> exact;
  Future<Frames> owned_frames;
  Future<Frames> shared_frames;
  Future<Tensor> tensor;
  Future<Message> allocated;
  Future<ActiveProbe> active_probe;
  Future<ActiveMessage> shared_active;
  Future<ActiveMessage> copied_active;
};

/// Every call towards `rank` fails with `code` within `limit`, and gives its memory back.
void check_each_kind_fails(const Group& group, int rank, Errc code, Duration limit) {
  const auto error_of = [&](auto future) { return fails(std::move(future).timeout(limit), code); };
  CHECK(text_of(error_of(group.send_sync(rank, 1, Buffer::copy_of("back"))).buffer) == "back");
  CHECK(error_of(group.send_sync(rank, 1, Bytes::copy_of("back"))).buffer.size() == 4);
  CHECK(error_of(group.send_frames(rank, 1, frames_of_two_patterns())).buffer.at(0).size() == 3);
  CHECK(error_of(group.send_frames(rank, 1, std::vector<Bytes>(3))).buffer.size() == 3);
  CHECK(error_of(group.send_tensor(rank, 1, two_by_three())).buffer.shape() == Shape{2, 3});
  CHECK(text_of(error_of(group.am_send(rank, 1, Buffer::copy_of("back"), "h")).buffer) == "back");
  CHECK(error_of(group.am_send(rank, 1, Bytes::copy_of("back"))).buffer.size() == 4);
  CHECK(error_of(group.recv_exact(rank, 1, pattern(5))).buffer.size() == 5);
  const std::string name = "rank " + std::to_string(rank);
  check_mentions(error_of(group.am_send_copy(rank, 1, "data", "header")), name);
  check_mentions(error_of(group.recv(rank, 1, default_allocator)), name);
  check_mentions(error_of(group.recv_frames(rank, 1)), name);
  check_mentions(error_of(group.recv_tensor(rank, 1)), name);
  check_mentions(error_of(group.probe(rank, 1)), name);
  check_mentions(error_of(group.am_recv(rank, 1)), name);
  check_mentions(error_of(group.am_probe(rank, 1)), name);
}

}  // namespace

TEST_CASE("every kind of a group's sends and receives works before and after connecting") {
  const HalfFormedGroup half;
  send_each_kind(half.first, 1);
  EachKindOfReceive early(half.first, 1);
  const Group second = half.arrive();
  send_each_kind(second, 0);
  EachKindOfReceive(second, 0).check();
  early.check();

  send_each_kind(half.first, 1);
  EachKindOfReceive(second, 0).check();
  for (int round = 0; round < 2; ++round) {
    send_each_kind(second, 1);
    EachKindOfReceive(second, 1).check();
  }
}

TEST_CASE("a group's sends and receives that find no connection give their memory back") {
  const HalfFormedGroup half;
  check_each_kind_fails(half.first, 2, Errc::invalid_argument, 1min);
  check_each_kind_fails(half.first, -1, Errc::invalid_argument, 1min);
  check_each_kind_fails(half.first, 1, Errc::timed_out, 1ms);

  // None of them has left a message or a receive behind.
  const Group second = half.arrive();
  send_each_kind(half.first, 1);
  send_each_kind(second, 0);
  EachKindOfReceive(half.first, 1).check();
  EachKindOfReceive(second, 0).check();
}

TEST_CASE("a group refuses a long header or too many frames without waiting for the connection") {
  const HalfFormedGroup half;
  const std::string header(max_header_size + 1, 'h');
  const Group& group = half.first;
  CHECK(fails(group.am_send(1, 1, pattern(3), header), Errc::invalid_argument).buffer.size() == 3);
  check_mentions(fails(group.am_send_copy(1, 1, "", header), Errc::invalid_argument), "header");
  CHECK(fails(group.send_frames(1, 1, std::vector<Bytes>(max_frames + 1)), Errc::invalid_argument)
            .buffer.size() == max_frames + 1);
}

TEST_CASE("a group's receives that are dropped lose no message") {
  const HalfFormedGroup half;
  static_cast<void>(EachKindOfReceive(half.first, 1));
  std::optional<EachKindOfReceive> unread(std::in_place, half.first, 1);
  const Group second = half.arrive();
  send_each_kind(second, 0);
  // These end last: they fetch a payload, call an allocator, or match the last message.
  const auto await = [](auto& future) { future = std::get<0>(ok(when_all(std::move(future)))); };
  await(unread->exact);
  await(unread->owned_frames);
  await(unread->allocated);
  await(unread->copied_active);
  unread.reset();
  EachKindOfReceive(half.first, 1).check();
}

TEST_CASE("a group's postponed calls keep the meaning of their arguments") {
  const HalfFormedGroup half;
  auto synchronous = half.first.send_sync(1, 1, Buffer::copy_of("unmatched"));
  half.first.send_copy(1, 2, "after it").detach();
  auto too_short = half.first.recv_exact(1, 1, pattern(9));
  auto wrong_type = half.first.recv_tensor(1, 2, ElementType::float32);
  const Group second = half.arrive();
  ok(second.send_copy(0, 1, "short"));
  ok(second.send_tensor(0, 2, two_by_three()));
  CHECK(fails(too_short.wait(), Errc::too_short).buffer.size() == 9);
  fails(wrong_type.wait(), Errc::wrong_type);

  ok(second.recv(0, 2));
  CHECK_FALSE(synchronous.ready());
  synchronous.cancel();
  CHECK(text_of(fails(synchronous.wait(), Errc::cancelled).buffer) == "unmatched");
}

}  // namespace ferry::testing
