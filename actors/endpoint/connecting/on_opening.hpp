#pragma once

#include <cstdint>
#include <functional>

namespace ferry::detail {

/// An optional callback that is given a new endpoint's id before any message can arrive on it. The
/// endpoint's future completes too late for that purpose: a handler or a receive may run first.
using OnOpening = std::function<void(std::uint64_t)>;

}  // namespace ferry::detail
