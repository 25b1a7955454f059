#pragma once

#include "core/gpu/storage.hpp"

// Device, pinned and managed memory of Ferry's own. Allocating it is slow, freeing it can wait for
// the GPU, and a block that is used again is still open at the peers. Every call works from any
// thread.

namespace ferry::detail::gpu {

Result<Slice> allocate(std::size_t size, int device, MemoryKind kind);
void return_to_pool(std::unique_ptr<Block> block);

}  // namespace ferry::detail::gpu
