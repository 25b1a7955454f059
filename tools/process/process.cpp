#include "tools/process/process.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <utility>

namespace ferry::tools {
namespace {

void check(long result, const char* action) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), action);
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& each : strings) pointers.push_back(each.data());
  pointers.push_back(nullptr);
  return pointers;
}

void add_own_environment(std::vector<std::string>& environment) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view line = *entry;
    const auto sets_same = [name = line.substr(0, line.find('=') + 1)](const std::string& other) {
      return other.starts_with(name);
    };
    if (std::ranges::none_of(environment, sets_same)) environment.emplace_back(line);
  }
}

}  // namespace

Process::Process(std::vector<std::string> command, Options options) {
  add_own_environment(options.environment);
  const auto arguments = pointers_to(command);
  const auto environment = pointers_to(options.environment);
  std::array<int, 2> pipe{};
  check(::pipe2(pipe.data(), O_CLOEXEC), "cannot create a pipe");
  const pid_t parent = ::getpid();
  id_ = ::fork();
  if (id_ == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::dup2(pipe[1], STDOUT_FILENO);
    if (options.capture_errors) ::dup2(pipe[1], STDERR_FILENO);
    if (::getppid() == parent) ::execvpe(arguments[0], arguments.data(), environment.data());
    ::_exit(127);
  }
  check(id_, "cannot start a process");
  ::close(pipe[1]);
  output_ = pipe[0];
}

Process::~Process() {
  if (!status_) {
    ::kill(id_, SIGKILL);
    ::waitpid(id_, nullptr, 0);
  }
  ::close(output_);
}

bool Process::read_more() {
  std::array<char, 4096> block{};
  const auto count = TEMP_FAILURE_RETRY(::read(output_, block.data(), block.size()));
  check(count, "cannot read a process's output");
  unread_.append(block.data(), static_cast<std::size_t>(count));
  return count > 0;
}

std::optional<std::string> Process::read_line() {
  while (unread_.find('\n') == std::string::npos) {
    if (!read_more()) return std::nullopt;
  }
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  return line;
}

std::string Process::read_rest() {
  while (read_more()) {
  }
  return std::exchange(unread_, {});
}

void Process::signal(int number) const {
  if (status_) return;
  check(::kill(id_, number), "cannot signal a process");
  if (number != SIGSTOP) return;
  // One that has exited instead keeps its status for `wait`.
  siginfo_t change{};
  check(::waitid(P_PID, static_cast<id_t>(id_), &change, WSTOPPED | WEXITED | WNOWAIT),
        "cannot wait for a process to stop");
}

int Process::wait() {
  if (status_) return *status_;
  int status = 0;
  check(TEMP_FAILURE_RETRY(::waitpid(id_, &status, 0)), "cannot wait for a process");
  return status_.emplace(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

std::string own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

bool pin_to_core(int core) {
  if (core < 0 || core >= CPU_SETSIZE) return false;
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(static_cast<std::size_t>(core), &cores);
  return ::sched_setaffinity(0, sizeof cores, &cores) == 0;
}

}  // namespace ferry::tools
