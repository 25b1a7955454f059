#include "tests/support/process.hpp"

#include <doctest/doctest.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <exception>
#include <ostream>

namespace ferry::testing {
namespace {

/// Shorter than a test's deadline, so that the failure can say what was awaited.
constexpr int exit_deadline_ms = 30'000;

bool exits_in_time(pid_t id) {
  pollfd process{static_cast<int>(::syscall(SYS_pidfd_open, id, 0)), POLLIN, 0};
  if (process.fd < 0) return true;  // The test's own deadline remains.
  const bool exited = TEMP_FAILURE_RETRY(::poll(&process, 1, exit_deadline_ms)) != 0;
  ::close(process.fd);
  return exited;
}

}  // namespace

Process::~Process() {
  // A test that is being abandoned has failed already, and its process may be waiting for it.
  if (std::uncaught_exceptions() > 0 || (waited_for_ && !killed_)) return;
  if (stopped_) {
    kill();
  } else if (!killed_) {
    const bool exited = exits_in_time(id());
    CHECK_MESSAGE(exited, "a process that the test started still runs. If it never ends, kill it.");
    if (!exited) return;
  }
  const int status = wait();
  const bool succeeded = status == 0 || (killed_ && status == 128 + SIGKILL);
  CHECK_MESSAGE(succeeded, "a process that the test started ended with status ", status);
}

void Process::signal(int number) {
  tools::Process::signal(number);
  if (number == SIGKILL) killed_ = true;
  if (number == SIGSTOP || number == SIGCONT || number == SIGKILL) stopped_ = number == SIGSTOP;
}

void Process::kill() {
  signal(SIGKILL);
  tools::Process::wait();
}

int Process::wait() {
  waited_for_ = true;
  return tools::Process::wait();
}

Outcome run(std::vector<std::string> command, std::vector<std::string> environment) {
  Process process(std::move(command), {std::move(environment), true});
  std::string output = process.read_rest();
  return {process.wait(), std::move(output)};
}

std::string output_of(std::vector<std::string> command, std::vector<std::string> environment) {
  Outcome outcome = run(std::move(command), std::move(environment));
  CHECK_MESSAGE(outcome.status == 0, outcome.output);
  return std::move(outcome.output);
}

}  // namespace ferry::testing
