#pragma once

#include <random>

#include "tests/protocol/session_pair.hpp"

namespace ferry::testing {

/// A few streams of calls from one station to the other. Their readers are slow, stop for good, or
/// are dropped, and their writers give up. Message n of a stream has the bytes of seed n.
class SimulatedCallStreams {
 public:
  SimulatedCallStreams(Station& from, Station& to, std::uint64_t seed)
      : from_(from), to_(to), random_(seed) {
    for (std::uint64_t id = 2; id < 5; ++id) {
      streams_.push_back({.id = id, .stuck = below(4) == 0});
      to.source.open_call_stream(id);
    }
  }

  void act() {
    Stream& stream = streams_.at(below(streams_.size()));
    const std::size_t choice = below(40);
    if (choice == 0) {
      drop_reader(stream);
    } else if (choice == 1) {
      stop_writer(stream);
    } else if (choice < 20) {
      write(stream, below(3) == 0 ? below(40 * kib) : below(100));
    } else {
      read(stream);
    }
  }

  /// Returns whether there was anything to do.
  bool read_all() {
    bool busy = false;
    for (Stream& stream : streams_) {
      while (read(stream)) busy = true;
    }
    return busy;
  }

  /// When all is idle, only a stuck reader's messages may be unsent, and the others have been read.
  void check_progress() const {
    for (const Stream& stream : streams_) {
      if (stream.stuck && !stream.dropped) continue;
      for (const auto& [send, size] : stream.sends) REQUIRE(send->done());
      REQUIRE((stream.dropped || stream.stopped || stream.read == stream.sends.size()));
    }
  }

  void drop_readers() {
    for (Stream& stream : streams_) drop_reader(stream);
  }

 private:
  struct Stream {
    std::uint64_t id;
    bool stuck;
    bool stopped = false;
    bool dropped = false;
    std::vector<std::pair<FakeSend*, std::size_t>> sends = {};
    FakeReceive* receive = nullptr;
    std::size_t read = 0;
  };

  std::size_t below(std::size_t limit) { return random_() % limit; }

  void write(Stream& stream, std::size_t size) {
    if (stream.stopped || from_.session.refusal()) return;
    FakeSend& send = from_.send(detail::call_stream_tag(stream.id), size, stream.sends.size());
    stream.sends.emplace_back(&send, size);
  }

  // Whatever was withdrawn or lost, the reader must get no message that follows a gap.
  bool read(Stream& stream) {
    if (stream.stuck || stream.dropped) return false;
    if (stream.receive == nullptr) {
      stream.receive = &to_.receive(detail::call_stream_tag(stream.id), Station::Form::parcel);
      return true;
    }
    if (!stream.receive->received || to_.source.items_lost_before(stream.receive->envelope()))
      return false;
    const FakeReceive& receive = *std::exchange(stream.receive, nullptr);
    REQUIRE(has_pattern(receive.data.bytes(), stream.sends.at(stream.read).second, stream.read));
    ++stream.read;
    return true;
  }

  void stop_writer(Stream& stream) {
    stream.stopped = true;
    for (std::size_t left = stream.sends.size(); left > 0; --left) {
      auto& send = *stream.sends[left - 1].first;
      if (!send.done()) from_.session.cancel(send, {Errc::cancelled, "stopped"});
    }
  }

  void drop_reader(Stream& stream) {
    if (std::exchange(stream.dropped, true)) return;
    if (stream.receive != nullptr && !stream.receive->done())
      to_.mailbox.abandon(*stream.receive, {Errc::cancelled, "dropped"});
    to_.mailbox.close_call_stream(to_.source, stream.id);
  }

  Station& from_;
  Station& to_;
  std::mt19937_64 random_;
  std::vector<Stream> streams_;
};

}  // namespace ferry::testing
