#pragma once

#include <cstdint>
#include <ferry/ferry.hpp>
#include <string>

// A counter connects and sends its process id. It then answers each chunk with a count under the
// same tag, which is the chunk's number, until the coordinator closes.

namespace line_count {

inline constexpr ferry::Tag greeting = "process id";

struct Count {
  std::uint64_t lines = 0;
  std::uint64_t bytes = 0;
};

ferry::Result<void> coordinate(const std::string& path);
ferry::Result<void> count_for(const std::string& coordinator_address);

}  // namespace line_count

template <>
inline constexpr bool ferry::enable_wire_safe<line_count::Count> = true;
