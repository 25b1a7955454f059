#include "transports/shm/link.hpp"

#include <algorithm>

#include "core/os/socket.hpp"
#include "transports/shm/pool_mover.hpp"
#include "transports/shm/region_mover.hpp"

namespace ferry::detail::shm {
namespace {

constexpr std::size_t frames_per_turn = 256;

/// `trim_after` after parking, a link that is still parked returns its ring's free pages to the
/// system, if it has written more than `worth_trimming` bytes since it last did so.
constexpr std::chrono::seconds trim_after{1};
constexpr std::size_t worth_trimming = std::size_t{12} << 10;

}  // namespace

RingLink::RingLink(Loop& loop, Segment segment, const Nonce& secret, bool cross_memory) noexcept
    : loop_(loop),
      segment_(std::move(segment)),
      own_(*segment_.own().control),
      peer_(*segment_.peer().control),
      writer_(segment_.own().ring, peer_.consumed),
      reader_(segment_.peer().ring, own_.consumed),
      mover_(std::make_shared<CrossMemoryMover>(segment_, secret, cross_memory)) {}

MoverList RingLink::movers() {
  const pid_t peer = mover_->process();
  return {make_pool_mover(peer), mover_, make_region_mover(peer, segment_)};
}

Result<void> RingLink::start(Fd socket, FrameSink& sink) {
  socket_ = std::move(socket);
  heartbeat_->start(socket_.get());
  sink_ = &sink;
  loop_.activate(*this);
  return watch(loop_, socket_.get(), EPOLLIN);
}

std::size_t RingLink::eager_limit() const noexcept {
  return std::min(largest_inline_body, writer_.largest_body());
}

template <class Body>
bool RingLink::write(FrameHead head, Body body) noexcept {
  if (!progress_.send || !writer_.write(head, body)) [[unlikely]] {
    sink_waits_ = true;
    if (sink_ != nullptr) loop_.activate(*this);
    return false;
  }
  if (Job::linked()) {
    unannounced_ = true;
    return true;
  }
  ring_if(peer_.wants_data);
  if (loop_.in_turn()) {
    loop_.at_turn_end(*this);
    // A reply is likely, and polling for it is quicker than being woken.
    if (!Poller::linked()) loop_.activate(*this);
  }
  return true;
}

bool RingLink::send(FrameHead head, std::span<const std::byte> body) noexcept {
  return write(head, body);
}

bool RingLink::send_parts(FrameHead head, std::span<const Part> parts) noexcept {
  return write(head, parts);
}

void RingLink::run() noexcept {
  if (std::exchange(unannounced_, false)) ring_if(peer_.wants_data);
}

void RingLink::ring_if(std::atomic<std::uint32_t>& wanted) noexcept {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (wanted.load(std::memory_order_relaxed) == 0 || wanted.exchange(0) == 0) return;
  // The result can be ignored: a full socket has woken the peer already, and a broken socket is
  // detected by the next read.
  const char bell = 0;
  ::send(socket_.get(), &bell, 1, MSG_NOSIGNAL);
}

bool RingLink::can_resume_writing() noexcept {
  return sink_waits_ && progress_.send && writer_.has_room();
}

std::size_t RingLink::poll() noexcept {
  if (parked_) [[unlikely]] {
    parked_ = false;
    own_.wants_data.store(0, std::memory_order_relaxed);
    own_.wants_room.store(0, std::memory_order_relaxed);
  }
  std::size_t work = 0;
  if (can_resume_writing()) {
    sink_waits_ = false;
    sink_->on_writable();
    ++work;
  }
  return progress_.receive && reader_.has_record() ? work + deliver_frames() : work;
}

std::size_t RingLink::deliver_frames() noexcept {
  std::size_t frames = 0;
  bool wanted = true;
  while (wanted && sink_ != nullptr && frames < frames_per_turn) {
    FrameHead head;
    std::span<const std::byte> body;
    const auto next = reader_.read(head, body);
    if (next == RingReader::Next::nothing) break;
    if (next == RingReader::Next::corrupt) [[unlikely]] {
      fail({Errc::protocol_error, "it wrote a record that does not fit its ring"});
      break;
    }
    if (frames > 0) reader_.prefetch();
    wanted = sink_->on_frame(head, body);
    ++frames;
    if (reader_.release()) ring_if(peer_.wants_room);
  }
  if (frames > 0) heartbeat_->note_arrival();
  return frames;
}

bool RingLink::park() noexcept {
  parked_ = true;
  if (reader_.release_all()) ring_if(peer_.wants_room);
  if (writer_.written() - written_when_trimmed_ > worth_trimming && !Timer::running())
    loop_.start(*this, Clock::now() + trim_after);
  own_.wants_data.store(progress_.receive ? 1 : 0, std::memory_order_relaxed);
  own_.wants_room.store(sink_waits_ ? 1 : 0, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return !(progress_.receive && reader_.has_record()) && !can_resume_writing();
}

void RingLink::expire() noexcept {
  if (!parked_) return;
  written_when_trimmed_ = writer_.written();
  for (const auto part : writer_.unused()) discard_pages(part);
}

std::size_t RingLink::on_events(std::uint32_t /*events*/) noexcept {
  std::array<char, 256> bells;
  const ssize_t received = ::recv(socket_.get(), bells.data(), bells.size(), 0);
  if (received < 0 && would_block()) return 0;
  if (received > 0) {
    heartbeat_->note_arrival();
    if (std::count(bells.begin(), bells.begin() + received, Heartbeat::beat_byte) < received)
      loop_.activate(*this);
    return 0;
  }
  drain();
  if (sink_ != nullptr) fail({Errc::peer_lost, "its socket closed"});
  return 1;
}

void RingLink::set_progress(Progress progress) noexcept {
  progress_ = progress;
  loop_.activate(*this);
}

// Delivers at most one ringful of frames, because the peer may still be writing.
void RingLink::drain() noexcept {
  for (std::size_t frames = 0; frames < reader_.most_frames();) {
    const std::size_t delivered = deliver_frames();
    if (delivered == 0) break;
    frames += delivered;
  }
}

void RingLink::fail(const Error& cause) noexcept {
  FrameSink* sink = sink_;
  close();
  sink->on_broken(cause);
}

void RingLink::close() noexcept {
  if (std::exchange(sink_, nullptr) == nullptr) return;
  progress_ = {false, false};
  own_.closed.store(1, std::memory_order_release);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  Poller::unlink();
  Job::unlink();
  Timer::stop();
  unwatch();
  heartbeat_->stop();
  socket_ = {};
}

}  // namespace ferry::detail::shm
