#pragma once

#include "core/gpu/cuda/api.hpp"

// Sharing allocations between the processes of one host. `Driver` has the contracts.

namespace ferry::detail::gpu {

Result<Allocation> find_allocation(const CudaApi& api, const Place& place,
                                   std::span<std::byte> bytes);
bool still_exists(const CudaApi& api, const Allocation& allocation);
Result<Export> share_allocation(const CudaApi& api, ContextHandle context,
                                const Allocation& allocation);
Result<Import> open_allocation(const CudaApi& api, const Place& user,
                               const ForeignAllocation& allocation);

}  // namespace ferry::detail::gpu
