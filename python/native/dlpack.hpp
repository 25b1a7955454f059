#pragma once

#include <cstdint>

#include "ferry/dlpack.hpp"

#ifndef DLPACK_MAJOR_VERSION
/// What DLPack 1 has added to the header of Debian 12. NumPy needs it to write to a tensor.
struct DLManagedTensorVersioned {  // NOLINT(readability-identifier-naming): DLPack names it.
  struct {
    std::uint32_t major;
    std::uint32_t minor;
  } version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned* self);
  std::uint64_t flags;
  DLTensor dl_tensor;
};
#endif

namespace ferry::python {

/// The names of a capsule that nobody has consumed.
inline constexpr const char* plain_capsule = "dltensor";
inline constexpr const char* versioned_capsule = "dltensor_versioned";

}  // namespace ferry::python
