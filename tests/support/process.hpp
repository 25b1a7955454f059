#pragma once

#include <string>
#include <vector>

#include "tools/process/process.hpp"

namespace ferry::testing {

/// A process that a test starts. The destructor waits for it, and fails the test unless it exits
/// with 0. So an assertion that fails in it, a crash or a sanitizer's report is never missed.
///
/// A process that the test has killed, or has left stopped, need only not have failed before that.
/// A test that calls `wait` on any other judges the status itself.
class Process : private tools::Process {
 public:
  using tools::Process::id;
  using tools::Process::Options;
  using tools::Process::Process;
  using tools::Process::read_line;
  using tools::Process::read_rest;
  ~Process();

  void signal(int number);

  /// Sends SIGKILL, and returns when the process has gone.
  void kill();

  /// The exit status, or 128 plus the signal that ended it.
  [[nodiscard]] int wait();

  [[nodiscard]] bool is_stopped() const noexcept { return stopped_; }

 private:
  bool stopped_ = false;
  bool killed_ = false;
  bool waited_for_ = false;
};

/// How a process ended, and all that it printed.
struct Outcome {
  int status;
  std::string output;
};
[[nodiscard]] Outcome run(std::vector<std::string> command,
                          std::vector<std::string> environment = {});

/// All that a process prints. It must exit with 0.
std::string output_of(std::vector<std::string> command, std::vector<std::string> environment = {});

}  // namespace ferry::testing
