#pragma once

#include "core/runtime/loop.hpp"
#include "transports/link.hpp"
#include "transports/shm/mover.hpp"
#include "transports/shm/ring.hpp"
#include "transports/shm/segment.hpp"

namespace ferry::detail::shm {

/// A link that carries frames in two shared-memory rings, one for each direction. An active link
/// polls its ring. A parked link is woken by a byte on the socket.
///
/// No wake-up is lost. The side that parks sets its flag and then checks the ring; the writer
/// writes the ring and then checks the flag; each has a fence in between. The writer pays for the
/// fence at the first frame of a turn and once at the turn's end, not for every frame.
///
/// A turn's first message is published at once. Small ones that follow quickly are gathered in a
/// batch, which is published when it is full, when another frame follows it, or when the turn ends.
class RingLink final : public Link, Poller, FdWatch, Job, Timer {
 public:
  RingLink(Loop& loop, Segment segment, const Nonce& secret, bool cross_memory) noexcept;
  ~RingLink() override { close(); }

  Result<void> start(Fd socket, FrameSink& sink) override;
  bool send(FrameHead head, std::span<const std::byte> body) noexcept override;
  bool send_parts(FrameHead head, std::span<const Part> parts) noexcept override;
  [[nodiscard]] std::size_t eager_limit() const noexcept override;
  [[nodiscard]] std::size_t chunk_size() const noexcept override;
  void send_gathered() noexcept override { run(); }
  [[nodiscard]] bool all_written() noexcept override;
  void allow_batches() noexcept override { allows_batches_ = true; }
  [[nodiscard]] bool shares_files() const noexcept override { return true; }
  MoverList movers() override;
  /// For the set-up, which exchanges its cookies.
  CrossMemoryMover* mover() noexcept { return mover_.get(); }
  [[nodiscard]] std::shared_ptr<Heartbeat> heartbeat() const noexcept override {
    return heartbeat_;
  }
  void set_progress(Progress progress) noexcept override;
  bool await_frame() noexcept override;
  void drain() noexcept override;
  void close() noexcept override;

 private:
  std::size_t poll() noexcept override;
  bool park() noexcept override;
  std::size_t on_events(std::uint32_t events) noexcept override;
  void run() noexcept override;
  void expire() noexcept override;

  template <class Body>
  bool write(FrameHead head, Body body) noexcept;
  bool try_start_batch(FrameHead head) noexcept;
  void publish_batch() noexcept;
  bool refill() noexcept override;
  [[nodiscard]] bool has_frames() const noexcept {
    return !arrived_.empty() || reader_.has_record();
  }
  std::size_t deliver_frames(std::size_t most, bool one_record) noexcept;
  void release_read() noexcept;
  [[nodiscard]] bool can_resume_writing() noexcept;
  void ring_if(std::atomic<std::uint32_t>& wanted) noexcept;
  void fail(const Error& cause) noexcept;

  Loop& loop_;
  Segment segment_;
  ControlBlock& own_;
  ControlBlock& peer_;
  RingWriter writer_;
  RingReader reader_;
  std::shared_ptr<CrossMemoryMover> mover_;
  Fd socket_;
  std::shared_ptr<Heartbeat> heartbeat_ = std::make_shared<Heartbeat>();
  FrameSink* sink_ = nullptr;
  Progress progress_;
  std::uint64_t written_when_trimmed_ = 0;
  std::size_t batch_size_ = 0;  ///< Not 0 once a message has been sent in this turn.
  TimePoint last_batch_at_;
  bool sink_waits_ = false;
  bool unannounced_ = false;
  bool parked_ = false;
  bool allows_batches_ = false;
  bool caught_up_ = true;  ///< The last poll found nothing.
};

}  // namespace ferry::detail::shm
