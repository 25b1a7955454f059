#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ferry::fuzzing {

/// Feeds untrusted bytes to one part of Ferry. It aborts if that misbehaves.
struct Target {
  std::string_view name;
  void (*feed)(std::string_view input);
  /// Valid inputs to start from.
  std::vector<std::string> (*seeds)();
};

std::span<const Target> targets();

// Those that go through a real listener, in connection_targets.cpp.
Target handshake_target();
Target frames_target();
Target actors_target();

Target answers_target();
Target directory_target();

}  // namespace ferry::fuzzing
