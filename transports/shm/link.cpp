#include "transports/shm/link.hpp"

#include <algorithm>

#include "core/os/socket.hpp"
#include "transports/frame_kinds.hpp"
#include "transports/shm/pool_mover.hpp"
#include "transports/shm/region_mover.hpp"

namespace ferry::detail::shm {
namespace {

constexpr std::size_t frames_per_turn = 256;

/// The reader gets a batch's first frame only when its last has been written, and pays a cache miss
/// for each batch. So a turn's batches start small, to set the reader to work, and then double.
constexpr std::size_t smallest_batch = 256;
constexpr std::size_t largest_batch = 2048;
constexpr std::size_t largest_batched = 200;

/// Small chunks let the reader copy a payload's start while the writer copies the rest.
constexpr std::size_t largest_chunk = std::size_t{32} << 10;

/// `trim_after` after parking, a link that is still parked returns its ring's free pages to the
/// system, if it has written more than `worth_trimming` bytes since it last did so.
constexpr std::chrono::seconds trim_after{1};
constexpr std::size_t worth_trimming = std::size_t{12} << 10;

/// Clang makes `mfence` of the standard fence, which takes several times as long.
void full_fence() noexcept {
#if defined(__x86_64__)
  asm volatile("lock orl $0, -64(%%rsp)" : : : "memory", "cc");
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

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
  return {make_pool_mover(peer), mover_, make_region_mover(loop_, peer, segment_)};
}

Result<void> RingLink::start(Fd socket, FrameSink& sink) {
  socket_ = std::move(socket);
  heartbeat_->start(socket_.get());
  sink_ = &sink;
  offers_frames_ = true;
  loop_.activate(*this);
  return watch(loop_, socket_.get(), EPOLLIN);
}

std::size_t RingLink::eager_limit() const noexcept {
  return std::min(largest_inline_body, writer_.largest_body());
}

std::size_t RingLink::chunk_size() const noexcept {
  return std::min(largest_chunk, writer_.largest_body());
}

template <class Body>
[[gnu::always_inline]] inline bool RingLink::write(FrameHead head, Body body) noexcept {
  if (batch_size_ != 0 && try_start_batch(head)) {
    if (std::byte* place = append(head)) {
      copy_bytes(place, body);
      return true;
    }
    end_batch();
  }
  if (!progress_.send || !writer_.write(head, body)) [[unlikely]] {
    sink_waits_ = true;
    if (sink_ != nullptr) loop_.activate(*this);
    return false;
  }
  if (Job::linked()) {
    unannounced_ = true;
  } else {
    ring_if(peer_.wants_data);
    if (!loop_.in_turn()) return true;
    loop_.at_turn_end(*this);
    // A reply is likely, and polling for it is quicker than being woken.
    if (!Poller::linked()) loop_.activate(*this);
  }
  if (batch_size_ == 0 && allows_batches_ && is_eager(head)) batch_size_ = smallest_batch / 2;
  return true;
}

// Publishes the last batch, and starts another if `head` belongs in one.
bool RingLink::try_start_batch(FrameHead head) noexcept {
  publish_batch();
  if (!is_eager(head) || head.size > largest_batched || !progress_.send) return false;
  if (!loop_.is_soon_after(last_batch_at_)) {
    // The sender is slow, so the frame is treated as a turn's first.
    Job::unlink();
    run();
    return false;
  }
  batch_size_ = std::min(2 * batch_size_, largest_batch);
  begin_batch(writer_.room_for_batch(batch_size_));
  return true;
}

void RingLink::publish_batch() noexcept {
  const std::size_t size = end_batch();
  if (size == 0) return;
  writer_.publish_batch(size);
  unannounced_ = true;
}

bool RingLink::all_written() noexcept {
  publish_batch();
  return true;
}

bool RingLink::send(FrameHead head, std::span<const std::byte> body) noexcept {
  return write(head, body);
}

bool RingLink::send_parts(FrameHead head, std::span<const Part> parts) noexcept {
  return write(head, parts);
}

void RingLink::run() noexcept {
  if (std::exchange(batch_size_, 0) != 0) publish_batch();
  if (std::exchange(unannounced_, false)) ring_if(peer_.wants_data);
}

void RingLink::ring_if(std::atomic<std::uint32_t>& wanted) noexcept {
  full_fence();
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
  std::size_t most = frames_per_turn;
  if (is_being_read()) {
    most = allowance(most, loop_.since_last_turn());
    ++work;
  }
  if (!progress_.receive || !has_frames()) {
    caught_up_ = true;
    release_read();
    return work;
  }
  // A task may be waiting for the frame that ends a pause. Looking for a second record would delay
  // that task by a cache miss.
  return work + deliver_frames(most, std::exchange(caught_up_, false));
}

bool RingLink::await_frame() noexcept {
  if (!offers_frames_) return false;
  if (has_frames()) return true;
  caught_up_ = true;
  return loop_.spin_in_task(*this, [this] { return reader_.has_record(); }) && refill();
}

// A corrupt record is left for `deliver_frames` to report.
bool RingLink::refill() noexcept {
  release_read();
  if (reader_.read(arrived_) != RingReader::Next::frames) return false;
  heartbeat_->note_arrival();
  std::exchange(caught_up_, false) ? reader_.prefetch_stamp() : reader_.prefetch();
  return true;
}

void RingLink::release_read() noexcept {
  if (arrived_.empty() && reader_.release()) ring_if(peer_.wants_room);
}

std::size_t RingLink::deliver_frames(std::size_t most, bool one_record) noexcept {
  std::size_t frames = 0;
  for (bool wanted = true; wanted && sink_ != nullptr && frames < most; ++frames) {
    if (arrived_.empty()) {
      if (frames > 0 && one_record) break;
      release_read();
      if (reader_.read(arrived_) == RingReader::Next::nothing) break;
      one_record ? reader_.prefetch_stamp() : reader_.prefetch();
    }
    FrameHead head;
    Part body;
    if (!read_first(head, body)) [[unlikely]] {
      fail({Errc::protocol_error, "it wrote a record that does not fit its ring"});
      break;
    }
    skip(body);
    wanted = sink_->on_frame(head, body);
  }
  if (sink_ != nullptr) release_read();
  if (frames > 0) heartbeat_->note_arrival();
  return frames;
}

bool RingLink::park() noexcept {
  parked_ = true;
  if (arrived_.empty() && reader_.release_all()) ring_if(peer_.wants_room);
  if (writer_.written() - written_when_trimmed_ > worth_trimming && !Timer::running())
    loop_.start(*this, Clock::now() + trim_after);
  own_.wants_data.store(progress_.receive ? 1 : 0, std::memory_order_relaxed);
  own_.wants_room.store(sink_waits_ ? 1 : 0, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return !(progress_.receive && has_frames()) && !can_resume_writing();
}

void RingLink::expire() noexcept {
  if (!parked_ || batch_size_ != 0) return;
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
  publish_batch();
  progress_ = progress;
  offers_frames_ = progress.receive;
  loop_.activate(*this);
}

// Delivers at most one ringful of frames, because the peer may still be writing.
void RingLink::drain() noexcept {
  for (std::size_t frames = 0; frames < reader_.most_frames();) {
    const std::size_t delivered = deliver_frames(frames_per_turn, false);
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
  publish_batch();
  progress_ = {false, false};
  offers_frames_ = false;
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
