#pragma once

#include "core/gpu/storage.hpp"

// The pool of device, pinned and managed memory that Ferry allocates. It exists because allocating
// is slow, freeing can wait for the GPU, and a reused block is still mapped at the peers, which
// saves opening its IPC handle again. Every call works from any thread.

namespace ferry::detail::gpu {

Result<Slice> allocate(std::size_t size, int device, MemoryKind kind);
void return_to_pool(std::unique_ptr<Block> block);

}  // namespace ferry::detail::gpu
