#pragma once

#include <vector>

#include "tools/bench/contenders.hpp"

namespace ferry::bench {

/// One size of a sweep, as median seconds for a message.
struct Point {
  Case test;
  double ferry;
  double ucx;
};

/// Latency and bandwidth by size, as an SVG image.
std::string plot(const std::vector<Point>& points);

}  // namespace ferry::bench
