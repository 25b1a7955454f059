#pragma once

#include <unistd.h>

#include <cstdlib>
#include <deque>
#include <map>

#include "protocol/mailbox/handler_queue.hpp"
#include "protocol/session.hpp"
#include "tests/protocol/fakes.hpp"

namespace ferry::testing {

/// One session with its mailbox, and a link that only queues what it is given.
class Station final : detail::FrameWriter,
                      detail::FrameReader,
                      detail::SessionHost,
                      detail::Source::Host {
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

  explicit Station(std::uint64_t budget, detail::Agreement agreement = {},
                   detail::MoverList movers = {})
      : mailbox(budget),
        budgets(budget, budget),
        session("the peer", *this, std::move(movers), *this,
                {mailbox, source, budgets, grace, 64 * mib, agreement}, keys) {
    source.handlers_are_behind = true;
    if (!agreement.peer_share) credit = 0;
  }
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

  /// A receive as a task makes it: it takes the next frame from `other` directly if it can.
  FakeReceive& receive_from(Station& other, const TagPattern& pattern) {
    FakeReceive& receive = receives.emplace_back(pattern);
    if (!take_directly(other, [&] {
          return session.try_receive(*this, pattern, [&](Tag tag, detail::Part payload) {
            receive.finish_directly(tag, payload);
            return true;
          });
        }))
      mailbox.post(receive, &source);
    return receive;
  }

  /// The same for a task that awaits its oldest call.
  void receive_reply_from(Station& other) {
    take_directly(other, [this] { session.try_receive_reply(*this); });
  }

  FakeReceive& expect_reply(Tag tag) {
    mailbox.expect_reply(receives.emplace_back(tag, Form::parcel), source);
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
    other.take(frame);
    return true;
  }

  /// Has the first half of the next frame land at `other`, as a socket would.
  void pass_half_a_frame_to(Station& other) {
    if (outbox.empty() || other.session.ending() || other.landing_ != nullptr) return;
    const Frame& frame = outbox.front();
    other.landing_ = frame.body.empty() ? nullptr : other.session.landing_place(frame.head);
    if (other.landing_ != nullptr)
      detail::copy_bytes(other.landing_, frame.body.bytes().first(frame.body.size() / 2));
  }

  [[nodiscard]] detail::SessionHost& host() { return *this; }

  [[nodiscard]] std::optional<Errc> ending() const {
    const auto& error = session.ending();
    return error ? std::optional(error->code()) : std::nullopt;
  }

  bool short_of_memory = false;
  int stuck_warnings = 0;
  std::uint64_t taken_directly = 0;
  std::uint64_t paced_chunks = 0;
  /// What the frames alone say that it may send. It starts as the protocol's, and is never below 0.
  std::int64_t credit = detail::initial_credit;
  std::int64_t announcements = detail::initial_announcements;

  std::map<detail::FrameKind, std::uint64_t> frames_sent;
  std::deque<Frame> outbox;
  std::deque<FakeSend> sends;
  std::deque<FakeReceive> receives;
  detail::Mailbox mailbox;
  detail::Source source{1, this};
  std::map<detail::LaneId, detail::HandlerQueue> handler_queues;
  detail::WorkerBudgets budgets;
  detail::Keyring keys;
  detail::Session session;

 private:
  /// Offers the next frame to `attempt`, and returns whether that has taken it.
  template <class Attempt>
  bool take_directly(Station& other, Attempt attempt) {
    if (other.outbox.empty() || landing_ != nullptr) return false;
    const Frame& frame = other.outbox.front();
    const std::string bytes = detail::pack(frame.head) + text_of(frame.body);
    arrived_ = ByteSpan(bytes).get();
    offers_frames_ = true;
    attempt();
    if (!std::exchange(arrived_, {}).empty()) return false;
    ++taken_directly;
    other.outbox.pop_front();
    if (std::exchange(other.refused_, false)) other.session.on_writable();
    return true;
  }

  void take(const Frame& frame) {
    detail::Part body = frame.body.bytes();
    if (landing_ != nullptr) {
      detail::copy_bytes(landing_ + body.size() / 2, body.subspan(body.size() / 2));
      body = {std::exchange(landing_, nullptr), body.size()};
    }
    if (detail::Credit more{};
        kind_of(frame.head) == detail::FrameKind::credit && read_body(body, more)) {
      credit += static_cast<std::int64_t>(more.bytes);
      announcements += more.announcements;
    }
    session.on_frame(frame.head, body);
  }

  static detail::FrameKind kind_of(const detail::FrameHead& head) {
    return static_cast<detail::FrameKind>(head.kind);
  }

  bool send(detail::FrameHead head, std::span<const std::byte> body) noexcept override {
    refused_ |= outbox.size() >= link_capacity;
    if (outbox.size() >= link_capacity) return false;
    ++frames_sent[kind_of(head)];
    if (kind_of(head) == detail::FrameKind::ping && head.word == detail::Pacer::ping_word)
      ++paced_chunks;
    if (kind_of(head) < detail::FrameKind::announce)
      credit -= static_cast<std::int64_t>(detail::cost_of(body.size()));
    if (detail::Announcement first{}; kind_of(head) == detail::FrameKind::announce) {
      std::memcpy(&first, body.data(), sizeof first);
      detail::LabelFields label{};
      std::memcpy(&label, &body[sizeof first], sizeof label);
      const bool pushed = (first.flags & detail::Announcement::pushed) != 0;
      pushed ? credit -= static_cast<std::int64_t>(detail::cost_of(first.size + label.header_size))
             : --announcements;
    }
    if (detail::Credit less{};
        kind_of(head) == detail::FrameKind::credit_return && read_body(body, less)) {
      credit -= static_cast<std::int64_t>(less.bytes);
      announcements -= less.announcements;
    }
    if (credit < 0 || announcements < 0) fail_test("it sent without credit", __FILE__, __LINE__);
    outbox.push_back({head, Buffer::copy_of(body)});
    return true;
  }
  bool send_parts(detail::FrameHead head, std::span<const detail::Part> parts) noexcept override {
    std::vector<std::byte> body;
    for (const detail::Part part : parts) body.insert(body.end(), part.begin(), part.end());
    return send(head, body);
  }
  void move_landing_place(std::span<const std::byte> from, std::byte* to) noexcept override {
    if (std::less_equal()(from.data(), landing_) &&
        std::less()(landing_, from.data() + from.size()))
      landing_ = to + (landing_ - from.data());
  }
  [[nodiscard]] std::size_t eager_limit() const noexcept override { return eager_bytes; }
  [[nodiscard]] std::size_t chunk_size() const noexcept override { return 8 * kib; }
  [[nodiscard]] bool all_written() noexcept override { return true; }

  void on_message_for_handler() noexcept override {}
  void queue_for_handler(detail::Arrival& arrival) noexcept override {
    handler_queues[arrival.lane()].add(arrival);
  }
  void on_received_enough() noexcept override {}

  void request_turn() noexcept override { wants_turn_ = true; }
  void on_budget_stuck() noexcept override { ++stuck_warnings; }
  void pause_reading(bool /*paused*/) noexcept override {}
  detail::MoverList make_device_movers() override {
    fail_test("these tests have no device memory", __FILE__, __LINE__);
  }
  bool can_spare(std::uint64_t /*bytes*/) noexcept override { return !short_of_memory; }
  void disconnect() noexcept override {}
  void on_ended(const Error& /*ending*/) noexcept override {
    CHECK_FALSE(std::exchange(ended_, true));
  }

  std::byte* landing_ = nullptr;
  bool wants_turn_ = true;
  bool refused_ = false;
  bool ended_ = false;
};

/// Two sessions on a virtual clock.
struct SessionPair {
  explicit SessionPair(std::uint64_t budget = 4 * mib, detail::Agreement agreement = {},
                       detail::MoverList left_movers = {}, detail::MoverList right_movers = {})
      : left(budget, agreement, std::move(left_movers)),
        right(budget, {agreement.version, agreement.peer_share, agreement.own_share},
              std::move(right_movers)) {
    settle();
  }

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

/// A message of this size is announced, and not sent at once.
inline constexpr std::size_t large_size = 100 * kib;
inline const Error cancellation(Errc::cancelled, "cancelled");

inline bool got(const FakeReceive& receive, std::size_t size, std::uint64_t seed = 0) {
  return receive.received && has_pattern(receive.data.bytes(), size, seed);
}

/// Calls `run(seed)` as often as TEST_SCHEDULES says.
template <class Run>
void for_each_schedule(Run run) {
  const char* wanted = std::getenv("TEST_SCHEDULES");
  const std::uint64_t count = wanted != nullptr ? ok(parse_size(wanted)) : 2000;
  for (std::uint64_t seed = 0; seed < count; ++seed) {
    ::alarm(100);
    CAPTURE(seed);
    run(seed);
  }
}

}  // namespace ferry::testing
