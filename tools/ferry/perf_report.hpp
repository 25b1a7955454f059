#pragma once

#include <unistd.h>

#include <iostream>

#include "tools/ferry/perf_tests.hpp"

namespace ferry::tools {

/// Prints one size's figures, in the form that the arguments ask for.
void report(const PerfArguments& arguments, const Plan& plan, const EndpointInfo& endpoint,
            Timing timing, bool first);

std::string progress_text(const std::vector<Plan>& plans, std::size_t index);

/// A line on a terminal, for as long as this lives.
class ProgressLine {
 public:
  explicit ProgressLine(const std::string& text) { show(text); }
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { show("\r\x1b[K"); }

 private:
  static void show(std::string_view text) {
    if (::isatty(STDERR_FILENO) != 0) std::cerr << text;
  }
};

}  // namespace ferry::tools
