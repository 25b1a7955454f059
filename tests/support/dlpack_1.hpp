#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>

// Debian 12 has DLPack 0.6. This is the layout that version 1 has added, as a producer has it.

#ifndef DLPACK_MAJOR_VERSION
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
