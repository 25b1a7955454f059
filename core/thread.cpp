#include "core/thread.hpp"

#include <pthread.h>

#include <system_error>

#include "core/error.hpp"

namespace ferry::detail {

SignalsBlocked::SignalsBlocked() noexcept {
  sigset_t blocked;
  ::sigfillset(&blocked);
  // Faults must still reach crash handlers, and timer ticks profilers.
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS, SIGPROF}) {
    ::sigdelset(&blocked, signal);
  }
  ::pthread_sigmask(SIG_BLOCK, &blocked, &previous_);
}

SignalsBlocked::~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

Result<std::thread> start_thread(const char* name, Function<void()> body) {
  const SignalsBlocked inherited;
  try {
    return std::thread([name, body = std::move(body)] {
      ::pthread_setname_np(::pthread_self(), name);
      body();
    });
  } catch (const std::system_error& failure) {
    return os_error("cannot start a thread", failure.code().value());
  }
}

}  // namespace ferry::detail
