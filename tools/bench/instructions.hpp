#pragma once

#include <string>
#include <vector>

#include "tools/bench/contenders.hpp"

// Instructions for each message of the plain loops, as callgrind counts them. Unlike a time, the
// count is the same in every run of one build.

namespace ferry::bench {

struct CountedRow {
  std::string name;
  Link link;
  Loop loop;
};

std::vector<CountedRow> counted_rows();

/// In user space, for one message of a stream or for one round trip.
struct Instructions {
  double sender;
  double receiver;
};

/// Empty if there is no `valgrind` on PATH.
std::string valgrind_version();
Instructions count_instructions(const CountedRow& row);

}  // namespace ferry::bench
