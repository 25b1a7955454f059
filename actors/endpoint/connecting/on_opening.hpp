#pragma once

#include <cstdint>
#include <functional>

namespace ferry::detail {

/// If not empty, it gets the new endpoint's id before any message can arrive. The future of the
/// endpoint is too late for that: a handler or a receive may run first.
using OnOpening = std::function<void(std::uint64_t)>;

}  // namespace ferry::detail
