#pragma once

#include <csignal>

namespace ferry::tools {

/// Holds SIGINT and SIGTERM back for `wait`. Make it before any thread starts.
class Interruptions {
 public:
  Interruptions() {
    ::sigemptyset(&signals_);
    ::sigaddset(&signals_, SIGINT);
    ::sigaddset(&signals_, SIGTERM);
    ::pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  void wait() const {
    int received = 0;
    ::sigwait(&signals_, &received);
  }

 private:
  sigset_t signals_{};
};

}  // namespace ferry::tools
