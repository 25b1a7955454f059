#pragma once

#include <deque>

#include "tests/support/pair.hpp"
#include "tools/process/reserved_port.hpp"

namespace ferry::testing {

/// Processes that a torchrun-style launcher would start, meeting on loopback.
class Launch {
 public:
  explicit Launch(int size, const Options& options = {}) : environment_(environment_with(options)) {
    environment_.push_back("WORLD_SIZE=" + std::to_string(size));
    environment_.push_back("LOCAL_WORLD_SIZE=" + std::to_string(size));
    environment_.emplace_back("MASTER_ADDR=127.0.0.1");
    environment_.push_back("MASTER_PORT=" + std::to_string(port_.number()));
  }

  /// `more` are variables over the launcher's.
  Process& start(int rank, Routine routine, const std::vector<std::string>& more = {}) {
    std::vector<std::string> environment = more;
    environment.push_back("RANK=" + std::to_string(rank));
    environment.insert(environment.end(), environment_.begin(), environment_.end());
    return processes_.emplace_back(command_for(routine), Process::Options{environment});
  }

  void finish() {
    for (Process& process : processes_) CHECK(process.wait() == 0);
  }

 private:
  tools::ReservedPort port_;
  std::vector<std::string> environment_;
  std::deque<Process> processes_;
};

}  // namespace ferry::testing
