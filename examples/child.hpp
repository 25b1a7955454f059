#pragma once

// For the examples that need a second process: starts the running program again.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

/// The child has this process's environment and output. The destructor kills one that still runs.
class Child {
 public:
  explicit Child(std::vector<std::string> arguments = {}) {
    std::string program = std::filesystem::read_symlink("/proc/self/exe");
    std::vector<char*> words{program.data()};
    for (std::string& argument : arguments) words.push_back(argument.data());
    words.push_back(nullptr);
    if (const int error = ::posix_spawn(&id_, words[0], nullptr, nullptr, words.data(), environ))
      throw std::system_error(error, std::generic_category(), "cannot start a process");
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    kill();
    wait();
  }

  void kill() const {
    if (!ended_) ::kill(id_, SIGKILL);
  }

  /// True if it exited with 0.
  bool wait() {
    if (!ended_) TEMP_FAILURE_RETRY(::waitpid(id_, &status_, 0));
    ended_ = true;
    return status_ == 0;
  }

  [[nodiscard]] pid_t id() const { return id_; }

 private:
  pid_t id_ = 0;
  int status_ = -1;
  bool ended_ = false;
};
