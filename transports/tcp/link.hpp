#pragma once

#include <memory>

#include "core/runtime/loop.hpp"
#include "transports/link.hpp"
#include "transports/tcp/byte_queue.hpp"
#include "transports/tcp/socket_stream.hpp"

// The link of the tcp transport.

namespace ferry::detail::tcp {

/// The state that all TCP links of one worker share.
struct SharedState {
  explicit SharedState(Function<void(const Error&)> on_exhausted) noexcept
      : buffers(std::move(on_exhausted)) {}

  BufferPool buffers;

  /// The link that epoll last reported readable. A link that is reported twice in a row starts to
  /// poll its socket, which skips epoll.
  const void* last_reader = nullptr;
};

/// A link that carries frames on the connection's own socket, TCP or Unix. The first frame of a
/// turn is written at once, unless it continues a burst, and later small frames are batched. Large
/// bodies are written from, and read into, their own memory without a copy.
class SocketLink final : public Link, Poller, FdWatch, Job {
 public:
  /// `tls` may be null.
  SocketLink(Loop& loop, std::shared_ptr<SharedState> shared, std::unique_ptr<Tls> tls) noexcept;
  ~SocketLink() override { close(); }

  Result<void> start(Fd socket, FrameSink& sink) override;
  bool send(FrameHead head, std::span<const std::byte> body) noexcept override;
  bool send_parts(FrameHead head, std::span<const Part> parts) noexcept override;
  void gather() noexcept override;
  void move_landing_place(std::span<const std::byte> from, std::byte* to) noexcept override;
  [[nodiscard]] std::size_t eager_limit() const noexcept override;
  [[nodiscard]] std::size_t chunk_size() const noexcept override;
  void send_gathered() noexcept override { run(); }
  [[nodiscard]] bool all_written() noexcept override;
  void describe(EndpointInfo& info) const override { info.encrypted = stream_->is_encrypted(); }
  [[nodiscard]] std::shared_ptr<Heartbeat> heartbeat() const noexcept override { return stream_; }
  void set_progress(Progress progress) noexcept override;
  bool await_frame() noexcept override;
  void drain() noexcept override;
  void close() noexcept override;

  /// For injecting faults. Continues the stream on `socket`, and returns the old socket.
  Result<Fd> exchange_socket(Fd socket);

 private:
  std::size_t poll() noexcept override;
  bool park() noexcept override { return !frames_kept_ || !progress_.receive; }
  std::size_t on_events(std::uint32_t events) noexcept override;
  void run() noexcept override;

  bool write(FrameHead head, std::span<const Part> parts) noexcept;
  void write_out(Part head = {}, std::span<const Part> body = {}) noexcept;
  [[nodiscard]] bool has_unsent() const noexcept { return !output_.empty() || socket_full_; }
  void fail_writing(int cause) noexcept;
  void resume_writing() noexcept;
  void update_interest() noexcept;

  std::size_t receive_in_turn() noexcept;
  std::size_t receive(std::size_t most) noexcept;
  bool read_socket() noexcept;
  [[nodiscard]] Error first_cause(int last_errno) const;
  std::size_t deliver_frames(std::size_t most) noexcept;
  void take_back_frames() noexcept;
  void begin_landing(const FrameHead& head) noexcept;
  void fail(const Error& cause) noexcept;

  Loop& loop_;
  std::shared_ptr<SharedState> shared_;
  Fd socket_;
  std::shared_ptr<SocketStream> stream_;
  FrameSink* sink_ = nullptr;
  Progress progress_;

  ByteQueue output_;                    ///< Small frames that are being gathered.
  std::uint64_t burst_goes_on_in_ = 0;  ///< The number of a turn.
  TimePoint last_frame_at_;             ///< Of those that were not appended to a batch.
  bool socket_full_ = false;
  bool write_failed_ = false;
  int write_errno_ = 0;  ///< Stays 0 if the write failed because the peer had gone.
  bool sink_waits_ = false;

  ByteQueue input_;
  std::uint64_t awaited_in_turn_ = 0;
  int awaits_left_ = 0;
  int read_errno_ = 0;        ///< From a read in `await_frame`, which must not tell the sink.
  bool frames_kept_ = false;  ///< Receives may then take from `input_`, through `arrived_`.
  bool socket_emptied_ = false;
  FrameHead landing_head_{};
  std::span<std::byte> landing_;
  std::size_t landed_ = 0;
};

}  // namespace ferry::detail::tcp
