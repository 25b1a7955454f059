#include "transports/tcp/socket_stream.hpp"

#include <algorithm>

#include "core/memory/fields.hpp"
#include "core/os/socket.hpp"
#include "transports/frame.hpp"

namespace ferry::detail::tcp {
namespace {

Part contents_of(const iovec& range) noexcept {
  return {static_cast<const std::byte*>(range.iov_base), range.iov_len};
}

SocketStream::Written out_of_buffers() noexcept {
  errno = ENOMEM;
  return SocketStream::Written::failed;
}

}  // namespace

SocketStream::Written SocketStream::write(std::span<iovec> ranges) noexcept {
  const std::lock_guard lock(mutex_);
  if (!tls_ && unsent_beat_.empty() && backlog_.empty()) [[likely]]
    return write_directly(ranges);
  for (const iovec& range : ranges) {
    if (range.iov_len == 0) continue;
    if (!backlog_.borrow()) return out_of_buffers();
    if (!tls_) {
      backlog_.append(contents_of(range));
    } else if (tls_->write(*this, contents_of(range)) <= 0) {
      return Written::failed;
    }
  }
  const Written written = send_backlog();
  if (written == Written::all) backlog_.release_if_empty();
  return written;
}

SocketStream::Written SocketStream::write_directly(std::span<iovec> ranges) noexcept {
  // The context's thread may have emptied the backlog, but only the worker may release its block.
  backlog_.release_if_empty();
  msghdr message{};
  message.msg_iov = ranges.data();
  message.msg_iovlen = ranges.size();
  const ssize_t result = ranges.size() == 1
                             ? ::send(socket_, ranges[0].iov_base, ranges[0].iov_len, MSG_NOSIGNAL)
                             : ::sendmsg(socket_, &message, MSG_NOSIGNAL);
  if (result < 0 && !would_block()) return Written::failed;
  auto sent = static_cast<std::size_t>(std::max<ssize_t>(result, 0));
  for (const iovec& range : ranges) {
    const std::size_t taken = std::min(range.iov_len, sent);
    sent -= taken;
    if (taken == range.iov_len) continue;
    if (!backlog_.borrow()) return out_of_buffers();
    backlog_.append(contents_of(range).subspan(taken));
  }
  return backlog_.empty() ? Written::all : Written::partly;
}

SocketStream::Written SocketStream::send_backlog() noexcept {
  if (!unsent_beat_.empty()) {
    const ssize_t sent = ::send(socket_, unsent_beat_.data(), unsent_beat_.size(), MSG_NOSIGNAL);
    if (sent < 0) return would_block() ? Written::partly : Written::failed;
    unsent_beat_.erase(0, static_cast<std::size_t>(sent));
    if (!unsent_beat_.empty()) return Written::partly;
  }
  if (backlog_.empty()) return Written::all;
  const ssize_t sent = ::send(socket_, backlog_.contents().data(), backlog_.size(), MSG_NOSIGNAL);
  if (sent < 0) return would_block() ? Written::partly : Written::failed;
  backlog_.consume(static_cast<std::size_t>(sent));
  return backlog_.empty() ? Written::all : Written::partly;
}

// A failed send is ignored here. The worker reports the failure when it sees the socket close.
void SocketStream::write_beat() noexcept {
  if (unsent_beat_.empty() && backlog_.empty() && !is_far_ahead_of_peer()) {
    constexpr FrameHead beat{};
    writing_beat_ = true;
    tls_ ? static_cast<void>(tls_->write(*this, bytes_of(beat))) : push(bytes_of(beat));
    writing_beat_ = false;
  }
  send_backlog();
}

void SocketStream::push(std::span<const std::byte> bytes) noexcept {
  if (writing_beat_) {
    unsent_beat_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  } else if (backlog_.borrow()) {
    // `write` borrows a block before it calls TLS, so no frame is lost here. Without memory, only
    // an alert that TLS sends during a read is dropped.
    backlog_.append(bytes);
  }
}

ssize_t SocketStream::pull(std::span<std::byte> room) noexcept {
  const ssize_t received = ::recv(socket_, room.data(), room.size(), 0);
  if (received > 0) note_arrival();
  return received;
}

ssize_t SocketStream::read(std::span<std::byte> first, std::span<std::byte> second) noexcept {
  if (tls_) return decrypt(first, second);
  if (first.empty()) return pull(second);
  const std::array ranges{iovec{first.data(), first.size()}, iovec{second.data(), second.size()}};
  const ssize_t received = ::readv(socket_, ranges.data(), ranges.size());
  if (received > 0) note_arrival();
  return received;
}

// Leaves no decrypted bytes buffered inside TLS, because epoll would not report them.
ssize_t SocketStream::decrypt(std::span<std::byte> first, std::span<std::byte> second) noexcept {
  const std::lock_guard lock(mutex_);
  ssize_t total = 0;
  while (!first.empty()) {
    const ssize_t size = tls_->read(*this, first);
    if (size <= 0) return total > 0 && (size == 0 || errno != EBADMSG) ? total : size;
    first = first.subspan(static_cast<std::size_t>(size));
    total += size;
  }
  return total > 0 && !tls_->has_rest() ? total : total + tls_->read(*this, second);
}

}  // namespace ferry::detail::tcp
