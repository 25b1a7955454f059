#pragma once

#include <deque>

#include "actors/protocol/session.hpp"
#include "tests/layers/fakes.hpp"

namespace ferry::testing {

/// One session with its mailbox, and a link that only queues what it is given.
class Station final : detail::FrameWriter, detail::SessionHost {
 public:
  using Kind = detail::Outgoing::Kind;
  using Form = detail::Receive::Form;

  static constexpr std::size_t eager_bytes = 4 * kib;
  static constexpr std::size_t link_capacity = 8;
  static constexpr auto grace = 2000us;

  struct Frame {
    detail::FrameHead head;
    Buffer body;
  };

  explicit Station(std::uint64_t budget)
      : mailbox(budget),
        budgets(budget, budget),
        session("the peer", *this, nullptr, *this, {mailbox, source, budgets, grace}, keys) {}
  ~Station() {
    session.abort(session.closed_here());
    mailbox.discard(source);
  }

  FakeSend& send(Tag tag, std::size_t size, std::uint64_t seed = 0, Kind kind = Kind::message) {
    session.submit(sends.emplace_back(kind, tag, pattern(size, seed)));
    return sends.back();
  }
  FakeSend& flush() { return send(0, 0, 0, Kind::flush); }

  FakeReceive& receive(const TagPattern& pattern, Form form = Form::allocate,
                       std::size_t room = 0) {
    mailbox.post(receives.emplace_back(pattern, form, room), &source);
    return receives.back();
  }

  /// Each of these returns whether it had anything to do.
  bool advance(detail::TimePoint now) {
    if (!std::exchange(wants_turn_, false) && session.deadline() > now) return false;
    session.advance(now);
    return true;
  }

  bool pass_frame_to(Station& other) {
    if (other.session.ending()) return false;
    if (outbox.empty()) {
      if (session.ending()) other.session.on_broken({Errc::peer_lost, "its socket closed"});
      return session.ending().has_value();
    }
    const Frame frame = std::move(outbox.front());
    outbox.pop_front();
    if (std::exchange(refused_, false)) session.on_writable();
    other.session.on_frame(frame.head, frame.body.bytes());
    return true;
  }

  [[nodiscard]] std::optional<Errc> ending() const {
    const auto& error = session.ending();
    return error ? std::optional(error->code()) : std::nullopt;
  }

  std::deque<Frame> outbox;
  std::deque<FakeSend> sends;
  std::deque<FakeReceive> receives;
  detail::Mailbox mailbox;
  detail::Source source{1};
  detail::WorkerBudgets budgets;
  detail::Keyring keys;
  detail::Session session;

 private:
  bool send(detail::FrameHead head, std::span<const std::byte> body) noexcept override {
    refused_ |= outbox.size() >= link_capacity;
    if (outbox.size() >= link_capacity) return false;
    outbox.push_back({head, Buffer::copy_of(body)});
    return true;
  }
  bool send_parts(detail::FrameHead head, std::span<const detail::Part> parts) noexcept override {
    std::vector<std::byte> body;
    for (const detail::Part part : parts) body.insert(body.end(), part.begin(), part.end());
    return send(head, body);
  }
  [[nodiscard]] std::size_t eager_limit() const noexcept override { return eager_bytes; }
  [[nodiscard]] std::size_t chunk_size() const noexcept override { return 8 * kib; }
  [[nodiscard]] bool all_written() noexcept override { return true; }

  void request_turn() noexcept override { wants_turn_ = true; }
  void pause_reading(bool /*paused*/) noexcept override {}
  std::shared_ptr<detail::gpu::Peer> make_gpu_peer() override { return nullptr; }
  void disconnect() noexcept override {}
  void on_ended(const Error& /*ending*/) noexcept override {
    CHECK_FALSE(std::exchange(ended_, true));
  }

  bool wants_turn_ = true;
  bool refused_ = false;
  bool ended_ = false;
};

/// Two sessions on a virtual clock.
struct SessionPair {
  explicit SessionPair(std::uint64_t budget = 4 * mib) : left(budget), right(budget) { settle(); }

  /// Runs until nothing happens without time passing.
  void settle() {
    for (bool busy = true; busy;) {
      busy = left.advance(now);
      busy |= right.advance(now);
      busy |= left.pass_frame_to(right);
      busy |= right.pass_frame_to(left);
    }
  }

  void pass(detail::Nanoseconds span) {
    settle();
    now += span;
    settle();
  }

  detail::TimePoint now;
  Station left;
  Station right;
};

}  // namespace ferry::testing
