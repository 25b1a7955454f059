#include "transports/shm/presence.hpp"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

namespace ferry::detail::shm {
namespace {

class ProcessPresence final : public PeerPresence {
 public:
  ProcessPresence(pid_t process, Segment segment)
      : process_(process), segment_(std::move(segment)) {
    const auto descriptor = static_cast<int>(::syscall(SYS_pidfd_open, process, 0));
    if (auto opened = Fd::from(descriptor, "cannot watch the peer")) pidfd_ = std::move(*opened);
  }

  [[nodiscard]] bool has_left() const noexcept override {
    if (segment_.peer().control->closed.load(std::memory_order_acquire) != 0) return true;
    // Without a pidfd, the exit is visible only once the process has been reaped.
    if (!pidfd_) return ::kill(process_, 0) != 0 && errno == ESRCH;
    pollfd exited{pidfd_.get(), POLLIN, 0};
    return ::poll(&exited, 1, 0) == 1 && (exited.revents & POLLIN) != 0;
  }

 private:
  pid_t process_;
  Segment segment_;
  Fd pidfd_;
};

}  // namespace

std::shared_ptr<PeerPresence> presence_of(pid_t process, const Segment& segment) {
  return process > 0 ? std::make_shared<ProcessPresence>(process, segment) : nullptr;
}

}  // namespace ferry::detail::shm
