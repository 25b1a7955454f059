#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "ferry/tensor.hpp"
#include "python/native/interpreter.hpp"

// Ferry's buffers and tensors as Python objects, which share their memory.

namespace ferry::python {

/// Each gives a `memoryview` of host memory. That of `Bytes` is read-only.
nb::object share(Buffer buffer);
nb::object share(Bytes bytes);
nb::object share(std::shared_ptr<const void> owner, std::span<std::byte> bytes);

/// Gives a `ferry.Tensor`.
nb::object share(Tensor tensor);

}  // namespace ferry::python
