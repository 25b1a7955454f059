#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace ferry::tools {

/// A child process whose standard output is read through a pipe. It is killed when this object is
/// destroyed, or when the thread that started it ends. System calls that fail throw.
class Process {
 public:
  struct Options {
    std::vector<std::string> environment;  ///< "NAME=value", over this process's own.
    bool capture_errors = false;           ///< Sends standard error into the same pipe.
  };

  /// The program is looked up in PATH. One that cannot be run exits with 127.
  Process(std::vector<std::string> command, Options options);
  explicit Process(std::vector<std::string> command) : Process(std::move(command), {}) {}
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// The next line without its end, or nothing once the output has ended.
  std::optional<std::string> read_line();
  std::string read_rest();

  /// Returns once a SIGSTOP has taken effect.
  void signal(int number) const;

  /// The exit status, or 128 plus the signal that ended it.
  int wait();

  [[nodiscard]] pid_t id() const noexcept { return id_; }

 private:
  bool read_more();

  pid_t id_ = 0;
  int output_ = -1;
  std::string unread_;
  std::optional<int> status_;
};

/// The file of the running program.
std::string own_program();

/// Keeps the calling thread on one core. False if that core is not to be had.
bool pin_to_core(int core);

}  // namespace ferry::tools
