#pragma once

#include "core/gpu/storage.hpp"

// The pool of device, pinned and managed memory that Ferry allocates. It exists because allocating
// is slow, freeing can wait for the GPU, and a reused block is still mapped at the peers, which
// saves opening its IPC handle again. Every call works from any thread.

namespace ferry::detail::gpu {

Result<Slice> allocate(std::size_t size, int device, MemoryKind kind);
void return_to_pool(std::unique_ptr<Block> block);

/// The size of the pinned pieces that payloads are staged through.
inline constexpr std::size_t piece_size = std::size_t{1} << 20;

/// Pinned memory. If the pool has none while a stream is held, it is pageable memory instead.
Result<Slice> allocate_piece(std::size_t size, int device);

/// Puts enough pieces for a transfer each way in the pool, if it lacks them.
void reserve_pieces(int device);

}  // namespace ferry::detail::gpu
