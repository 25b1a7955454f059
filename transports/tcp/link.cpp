#include "transports/tcp/link.hpp"

#include <sys/uio.h>

#include <algorithm>

#include "core/memory/fields.hpp"
#include "core/os/socket.hpp"

namespace ferry::detail::tcp {
namespace {

/// Small frames are gathered up to this size before they are written.
constexpr std::size_t gather_limit = std::size_t{64} << 10;

constexpr std::size_t smallest_burst = std::size_t{2} << 10;

/// A body of this size or more is written with its own system call, which is cheaper than copying
/// it.
constexpr std::size_t large_body = std::size_t{16} << 10;

constexpr std::size_t chunk_bytes = std::size_t{512} << 10;
constexpr std::size_t tls_overhead = std::size_t{16} << 10;
static_assert(gather_limit + 2 * large_body + chunk_bytes + tls_overhead <= BufferPool::block_size);

/// How much to read into the input queue at a time. A large body "lands": it is read straight into
/// its destination. Another such body is likely to follow, and whatever is read ahead of it has to
/// be copied, so the read-ahead is then small.
constexpr std::size_t read_ahead = std::size_t{64} << 10;
constexpr std::size_t read_ahead_of_landing = 512;

constexpr int reads_per_turn = 8;

/// How often a turn's tasks may poll the socket for a frame. Other sockets wait meanwhile.
constexpr int awaits_per_turn = 16;

/// How many frames a turn delivers: all that one read has brought, unless receives are taking them.
constexpr std::size_t any_number = ~std::size_t{0};
constexpr std::size_t frames_beside_receives = 256;

iovec range_of(std::span<const std::byte> bytes) noexcept {
  return {const_cast<std::byte*>(bytes.data()), bytes.size()};
}

}  // namespace

SocketLink::SocketLink(Loop& loop, std::shared_ptr<SharedState> shared,
                       std::unique_ptr<Tls> tls) noexcept
    : loop_(loop),
      shared_(std::move(shared)),
      stream_(std::make_shared<SocketStream>(std::move(tls), shared_->buffers)),
      output_(shared_->buffers),
      input_(shared_->buffers) {}

Result<void> SocketLink::start(Fd socket, FrameSink& sink) {
  socket_ = std::move(socket);
  sink_ = &sink;
  offers_frames_ = true;
  stream_->start(socket_.get());
  return watch(loop_, socket_.get(), EPOLLIN | EPOLLRDHUP);
}

Result<Fd> SocketLink::exchange_socket(Fd socket) {
  unwatch();
  if (auto watching = watch(loop_, socket.get(), EPOLLRDHUP); !watching) {
    update_interest();
    return watching.error();
  }
  std::swap(socket_, socket);
  stream_->start(socket_.get());
  update_interest();
  return socket;
}

std::size_t SocketLink::eager_limit() const noexcept { return largest_inline_body; }

std::size_t SocketLink::chunk_size() const noexcept { return chunk_bytes; }

[[gnu::always_inline]] inline bool SocketLink::write(FrameHead head,
                                                     std::span<const Part> parts) noexcept {
  output_.commit(end_batch());
  if (socket_full_ || write_failed_ || !progress_.send) [[unlikely]] {
    sink_waits_ = true;
    return false;
  }
  if (head.size >= large_body) {
    write_out(bytes_of(head), parts);
  } else {
    if (loop_.turn_number() == burst_goes_on_in_) gather();
    const bool may_wait =
        Job::linked() && output_.size() < gather_limit && loop_.is_soon_after(last_frame_at_);
    std::byte* room = output_.reserve(sizeof head + head.size).data();
    if (room == nullptr) [[unlikely]] {
      fail_writing(ENOMEM);
      return false;
    }
    std::memcpy(room, &head, sizeof head);
    copy_bytes(room + sizeof head, parts);
    output_.commit(sizeof head + head.size);
    if (may_wait) {
      // A large body does not fit, and so is never copied here.
      begin_batch(output_.reserve(large_body));
      return true;
    }
    write_out();
  }
  // The time that a write takes does not make the next frame late.
  if (loop_.in_turn()) last_frame_at_ = Clock::now();
  gather();
  return !write_failed_;
}

bool SocketLink::send(FrameHead head, std::span<const std::byte> body) noexcept {
  return write(head, {&body, 1});
}

bool SocketLink::send_parts(FrameHead head, std::span<const Part> parts) noexcept {
  return write(head, parts);
}

void SocketLink::gather() noexcept {
  if (loop_.in_turn() && sink_ != nullptr) loop_.at_turn_end(*this);
}

void SocketLink::run() noexcept {
  output_.commit(end_batch());
  // A task that has sent this much and can go on has only used up its share of the turn.
  if (output_.size() >= smallest_burst && loop_.has_more_to_run())
    burst_goes_on_in_ = loop_.turn_number() + 1;
  if (!output_.empty() && !socket_full_) write_out();
}

bool SocketLink::all_written() noexcept {
  run();
  sink_waits_ |= has_unsent();
  return !has_unsent();
}

// Writes the gathered frames, followed by the frame in `head` and `body` if there is one.
void SocketLink::write_out(Part head, std::span<const Part> body) noexcept {
  output_.commit(end_batch());
  std::array<iovec, 2 + most_parts> ranges;
  ranges[0] = range_of(output_.contents());
  ranges[1] = range_of(head);
  std::ranges::transform(body, ranges.begin() + 2, range_of);
  const auto written = stream_->write(std::span(ranges).first(head.empty() ? 1 : 2 + body.size()));
  if (written == SocketStream::Written::failed) return fail_writing(errno);
  output_.consume(output_.size());
  output_.release_if_empty();
  if (socket_full_ != (written == SocketStream::Written::partly)) {
    socket_full_ = !socket_full_;
    update_interest();
  }
  if (socket_full_) loop_.expect_socket_traffic();
}

// Only shuts the socket down. The reading side then reports the failure, after delivering the
// frames that arrived before it.
void SocketLink::fail_writing(int cause) noexcept {
  write_failed_ = true;
  if (cause != EPIPE && cause != ECONNRESET) write_errno_ = cause;
  ::shutdown(socket_.get(), SHUT_RDWR);
}

void SocketLink::resume_writing() noexcept {
  if (socket_full_ && !write_failed_) write_out();
  if (!socket_full_ && progress_.send && std::exchange(sink_waits_, false)) sink_->on_writable();
}

void SocketLink::update_interest() noexcept {
  const std::uint32_t events =
      EPOLLRDHUP | (progress_.receive ? EPOLLIN : 0U) | (socket_full_ ? EPOLLOUT : 0U);
  // Changing an existing interest allocates nothing, and so cannot fail.
  static_cast<void>(watch(loop_, socket_.get(), events));
}

void SocketLink::set_progress(Progress progress) noexcept {
  output_.commit(end_batch());
  progress_ = progress;
  offers_frames_ = progress.receive;
  stream_->set_reading(progress.receive);
  update_interest();
  resume_writing();
  if (frames_kept_) loop_.activate(*this);
}

std::size_t SocketLink::on_events(std::uint32_t events) noexcept {
  if ((events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0) {
    drain();
    return 1;
  }
  std::size_t work = 0;
  if ((events & EPOLLOUT) != 0) {
    resume_writing();
    ++work;
  }
  if ((events & EPOLLIN) == 0 || !progress_.receive) return work;
  if (std::exchange(shared_->last_reader, this) == this) {
    loop_.activate(*this);
    return work;
  }
  const std::size_t received = Poller::linked() ? 0 : receive_in_turn();
  if (received > 0 || Poller::linked()) loop_.expect_socket_traffic();
  return work + received;
}

std::size_t SocketLink::poll() noexcept {
  if (progress_.receive && (frames_kept_ || shared_->last_reader == this)) return receive_in_turn();
  Poller::unlink();
  return 0;
}

// The end of the connection is left for the next turn, whose read finds the socket closed.
bool SocketLink::await_frame() noexcept {
  if (!offers_frames_ || !landing_.empty() || stream_->is_encrypted()) return false;
  if (!arrived_.empty()) return true;
  if (std::exchange(awaited_in_turn_, loop_.turn_number()) != loop_.turn_number())
    awaits_left_ = awaits_per_turn;
  take_back_frames();
  frames_kept_ = false;
  if (!input_.empty()) return false;
  const auto room = awaits_left_-- > 0 ? input_.reserve(read_ahead) : std::span<std::byte>();
  ssize_t size = 0;
  const auto has_read = [&] {
    size = stream_->read({}, room);
    if (size < 0 && !would_block()) read_errno_ = errno;
    return size >= 0 || read_errno_ != 0;
  };
  if (room.empty() || !loop_.spin_in_task(*this, has_read) || size <= 0) {
    input_.release_if_empty();
    return false;
  }
  input_.commit(static_cast<std::size_t>(size));
  frames_kept_ = true;
  arrived_ = input_.contents();
  return true;
}

void SocketLink::drain() noexcept {
  do {
    receive(any_number);
  } while (sink_ != nullptr && (frames_kept_ || !socket_emptied_));
}

std::size_t SocketLink::receive_in_turn() noexcept {
  if (!is_being_read()) return receive(any_number);
  return 1 + receive(allowance(frames_beside_receives, loop_.since_last_turn()));
}

void SocketLink::take_back_frames() noexcept {
  if (frames_kept_) input_.consume(input_.size() - std::exchange(arrived_, {}).size());
}

std::size_t SocketLink::receive(std::size_t most) noexcept {
  take_back_frames();
  socket_emptied_ = false;
  std::size_t work = frames_kept_ ? deliver_frames(most) : 0;
  for (int reads = 0; reads < reads_per_turn; ++reads) {
    if (sink_ == nullptr || frames_kept_ || (work > 0 && landing_.empty()) || !read_socket()) break;
    work += deliver_frames(most);
    // Heartbeats alone do not count as work, so that an idle worker goes back to sleep at once.
    if (work == 0 && landing_.empty() && input_.empty()) break;
    ++work;
  }
  input_.release_if_empty();
  if (frames_kept_ && sink_ != nullptr) {
    arrived_ = input_.contents();
    loop_.activate(*this);
  }
  return work;
}

bool SocketLink::read_socket() noexcept {
  const auto direct = landing_.subspan(landed_);
  const auto room = input_.reserve(
      direct.empty() || stream_->is_encrypted() ? read_ahead : read_ahead_of_landing);
  if (room.empty()) [[unlikely]] {
    fail(BufferPool::exhausted());
    return false;
  }
  const ssize_t result = stream_->read(direct, room);
  if (result > 0) {
    const auto count = static_cast<std::size_t>(result);
    landed_ += std::min(count, direct.size());
    input_.commit(count - std::min(count, direct.size()));
    return true;
  }
  socket_emptied_ = true;
  if (result == 0 || read_errno_ != 0 || !would_block()) fail(first_cause(result == 0 ? 0 : errno));
  return false;
}

// Why the connection ended, given the errno of the read that found it so, or 0 for its plain end.
// A failed write comes first: it shuts the socket down, which a read sees as an end or a reset.
Error SocketLink::first_cause(int last_errno) const {
  if (write_errno_ != 0)
    return os_error("cannot write to its socket", write_errno_, Errc::peer_lost);
  const int cause = read_errno_ != 0 ? read_errno_ : last_errno;
  if (cause == 0) return {Errc::peer_lost, "its socket closed"};
  if (cause == EBADMSG)
    return {Errc::protocol_error, "its bytes were changed on the way, and TLS refused them"};
  return os_error("its socket failed", cause, Errc::peer_lost);
}

std::size_t SocketLink::deliver_frames(std::size_t most) noexcept {
  std::size_t frames = 0;
  bool wanted = true;
  if (!landing_.empty()) {
    if (landed_ < landing_.size()) return 0;
    landed_ = 0;
    wanted = sink_->on_frame(landing_head_, std::exchange(landing_, {}));
    ++frames;
  }
  frames_kept_ = false;
  while (sink_ != nullptr && input_.size() >= sizeof(FrameHead)) {
    const auto bytes = input_.contents();
    FrameHead head;
    std::memcpy(&head, bytes.data(), sizeof head);
    if (head.kind == 0 && head.size == 0) [[unlikely]] {
      input_.consume(sizeof head);  // A heartbeat.
      continue;
    }
    if (bytes.size() - sizeof head < head.size) {
      begin_landing(head);
      break;
    }
    frames_kept_ = !wanted || frames >= most;
    if (frames_kept_) break;
    input_.consume(sizeof head + head.size);
    wanted = sink_->on_frame(head, bytes.subspan(sizeof head, head.size));
    ++frames;
  }
  return frames;
}

void SocketLink::begin_landing(const FrameHead& head) noexcept {
  std::byte* place = sink_->landing_place(head);
  if (place == nullptr) {
    if (head.size <= largest_inline_body) return;
    return fail(make_error(Errc::protocol_error,
                           "it sent a frame of {} bytes that was not asked for",
                           std::size_t{head.size}));
  }
  const auto arrived = input_.contents().subspan(sizeof head);
  copy_bytes(place, arrived);
  input_.consume(input_.size());
  landing_head_ = head;
  landing_ = {place, head.size};
  landed_ = arrived.size();
}

void SocketLink::move_landing_place(std::span<const std::byte> from, std::byte* to) noexcept {
  const auto offset = reinterpret_cast<std::uintptr_t>(landing_.data()) -
                      reinterpret_cast<std::uintptr_t>(from.data());
  if (!landing_.empty() && offset < from.size()) landing_ = {to + offset, landing_.size()};
}

void SocketLink::fail(const Error& cause) noexcept {
  FrameSink* sink = sink_;
  write_failed_ = true;
  close();
  sink->on_broken(cause);
}

void SocketLink::close() noexcept {
  if (std::exchange(sink_, nullptr) == nullptr) return;
  output_.commit(end_batch());
  if (has_unsent() && !write_failed_) write_out();
  write_failed_ = true;
  offers_frames_ = false;
  Poller::unlink();
  Job::unlink();
  unwatch();
  stream_->stop();
  socket_ = {};
}

}  // namespace ferry::detail::tcp
