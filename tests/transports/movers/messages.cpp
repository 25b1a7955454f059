#include "tests/transports/movers/messages.hpp"

namespace ferry::testing {
namespace {

void start_transfer(const ConnectedSessions& ends, SendFrom& send, ReceiveInto& receive) {
  ends.on_loop([&] {
    ends.right->mailbox.post(receive, &ends.right->source);
    ends.left->session().submit(send);
  });
}

/// Returns how many bytes went in frames.
std::uint64_t transfer(const ConnectedSessions& ends, SendFrom& send, ReceiveInto& receive) {
  start_transfer(ends, send, receive);
  ends.await([&] { return send.outcome && receive.outcome; });
  CHECK(send.succeeded());
  std::uint64_t in_frames = 0;
  ends.on_loop([&] { in_frames = std::exchange(ends.left->bytes_in_frames, 0); });
  return in_frames;
}

}  // namespace

TEST_CASE("every mover carries the messages that it says it does, and declines the others") {
  for_each_mover_and_pair([](const MoverCase& mover, Memory source, Memory target) {
    SendFrom send(source, medium_size, 1);
    ReceiveInto receive(target, medium_size);
    const ConnectedSessions ends(mover.setup);
    const std::uint64_t in_frames = transfer(ends, send, receive);
    CHECK(receive.holds(medium_size, 1));
    check_path(mover.message(source, target), in_frames, medium_size);
    ends.on_loop([&] {
      CHECK(ends.left->bytes_staged() == (source == Memory::gpu ? in_frames : 0));
      CHECK(ends.right->bytes_staged() == (target == Memory::gpu ? in_frames : 0));
    });
  });
}

TEST_CASE("every mover delivers a payload of several slices") {
  for_each_mover_and_pair([](const MoverCase& mover, Memory source, Memory target) {
    SendFrom send(source, sliced_size, 1);
    ReceiveInto receive(target, sliced_size);
    transfer(ConnectedSessions(mover.setup), send, receive);
    CHECK(receive.holds(sliced_size, 1));
  });
}

TEST_CASE("every mover delivers to a receive that brings no buffer") {
  for_each_mover_and_pair([](const MoverCase& mover, Memory source, Memory target) {
    if (target != Memory::host) return;
    SendFrom send(source, medium_size, 1);
    ReceiveInto receive;
    const ConnectedSessions ends(mover.setup);
    check_path(mover.message(source, target), transfer(ends, send, receive), medium_size);
    CHECK(receive.holds(medium_size, 1));
  });
}

// The receiver has yet to read the announcement, so it tries an offer that has been withdrawn.
TEST_CASE("with every mover a send that is cancelled in time is replaced by the next") {
  for_each_mover_and_pair([](const MoverCase& mover, Memory source, Memory target) {
    SendFrom cancelled(source, medium_size, 1);
    SendFrom next(source, medium_size, 2);
    ReceiveInto receive(target, medium_size);
    const ConnectedSessions ends(mover.setup);
    ends.on_loop([&] {
      ends.right->mailbox.post(receive, &ends.right->source);
      ends.left->session().submit(cancelled);
      ends.left->session().cancel(cancelled, {Errc::cancelled, "cancelled"});
      ends.left->session().submit(next);
    });
    ends.await([&] { return next.outcome && receive.outcome; });
    CHECK((cancelled.outcome && !cancelled.succeeded()));
    CHECK((next.succeeded() && receive.holds(medium_size, 2)));
  });
}

TEST_CASE("with every mover an abort ends a transfer, and a receive that succeeds is whole") {
  for_each_mover_and_pair([](const MoverCase& mover, Memory source, Memory target) {
    for (const bool at_sender : {true, false}) {
      SendFrom send(source, sliced_size, 1);
      ReceiveInto receive(target, sliced_size);
      const ConnectedSessions ends(mover.setup);
      start_transfer(ends, send, receive);
      ends.await([&] {
        if (!receive.outcome && !ends.right->source.has_messages()) return false;
        detail::Session& session = (at_sender ? ends.left : ends.right)->session();
        session.abort(session.closed_here());
        return true;
      });
      ends.await([&] { return send.outcome && receive.outcome; });
      CHECK((receive.outcome && (!receive.outcome->ok() || receive.holds(sliced_size, 1))));
    }
  });
}

}  // namespace ferry::testing
