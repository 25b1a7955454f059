#include "core/gpu/cuda/sharing.hpp"

#include "core/gpu/reclaimer.hpp"
#include "core/gpu/shared_files.hpp"
#include "ferry/tag.hpp"

// Memory from `cuMemAlloc` has an IPC handle. The driver exports VMM and pool memory as file
// descriptors instead, so their handle names a list of those.

namespace ferry::detail::gpu {
namespace {

constexpr auto by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// Sets the ids of VMM memory apart from CUDA's buffer ids.
constexpr std::uint64_t mapped_id_bit = std::uint64_t{1} << 63;

struct VmmMapping {
  std::byte* start = nullptr;
  std::size_t size = 0;
  unsigned long long buffer_id = 0;
  unsigned long long block_id = 0;
};

/// The mappings that `bytes` touch.
Result<std::vector<VmmMapping>> mappings_of(const CudaApi& api, std::span<std::byte> bytes) {
  std::vector<VmmMapping> all;
  for (std::byte* next = bytes.data(); next < std::to_address(bytes.end());) {
    VmmMapping& each = all.emplace_back();
    FERRY_TRY(
        api.look_up(next,
                    {CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
                     CU_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID},
                    each.start, each.size, each.buffer_id, each.block_id));
    if (each.start == nullptr || each.start + each.size <= next)
      return Error(Errc::unsupported, "part of the memory is not mapped");
    next = each.start + each.size;
  }
  return all;
}

Result<Allocation> find_mapped(const CudaApi& api, std::span<std::byte> bytes) {
  FERRY_TRY(const auto all, mappings_of(api, bytes));
  const std::string_view identity(reinterpret_cast<const char*>(all.data()),
                                  all.size() * sizeof(VmmMapping));
  return Allocation{Allocation::Kind::mapped,
                    {all.front().start, all.back().start + all.back().size},
                    hash_name(identity) | mapped_id_bit};
}

Result<void> add_mappings(const CudaApi& api, const Allocation& allocation, FileList& list) {
  FERRY_TRY(const auto all, mappings_of(api, allocation.bytes));
  FERRY_TRY(check_room_for_files(all.size()));
  for (const VmmMapping& each : all) {
    CUmemGenericAllocationHandle memory = 0;
    int file = -1;
    FERRY_TRY(api.check(api.mem_retain_allocation_handle(&memory, each.start), "find VMM memory"));
    const CUresult exported = api.mem_export_to_shareable_handle(&file, memory, by_descriptor, 0);
    api.mem_release(memory);
    FERRY_TRY(api.check(exported, "export VMM memory"));
    list.files.push_back({Fd(file), each.size});
  }
  return {};
}

Result<void> add_pool(const CudaApi& api, const Allocation& allocation, FileList& list) {
  CUmemoryPool pool = nullptr;
  CUmemPoolPtrExportData pointer{};
  int file = -1;
  FERRY_TRY(check_room_for_files(1));
  FERRY_TRY(api.look_up(allocation.bytes.data(), {CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE}, pool));
  FERRY_TRY(api.check(api.mem_pool_export_to_shareable_handle(&file, pool, by_descriptor, 0),
                      "export a memory pool"));
  list.files.push_back({Fd(file), allocation.bytes.size()});
  FERRY_TRY(api.check(api.mem_pool_export_pointer(&pointer, address_of(allocation.bytes.data())),
                      "export memory of a pool"));
  list.pool_pointer = std::bit_cast<IpcHandle>(pointer);
  return {};
}

void* as_os_handle(const Fd& file) { return std::bit_cast<void*>(std::intptr_t{file.get()}); }

CUmemAccessDesc access_for(const Place& user) {
  return {{CU_MEM_LOCATION_TYPE_DEVICE, user.device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
}

/// Gives an `Import::close` that makes its calls in the context.
Function<void()> closing(const CudaApi& api, ContextHandle context, auto calls) {
  return [&api, context, calls] { static_cast<void>(api.waiting_call_in(context, "", calls)); };
}

Result<Import> open_plain(const CudaApi& api, const Place& user, const ForeignAllocation& foreign) {
  CUdeviceptr base = 0;
  FERRY_TRY(api.check(api.ipc_open_mem_handle(&base, std::bit_cast<CUipcMemHandle>(foreign.handle),
                                              CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                      "open the peer's memory"));
  // The driver need not know the size of an import. Where it does, it is believed before the peer.
  std::size_t size = 0;
  if (api.mem_get_address_range(nullptr, &size, base) != CUDA_SUCCESS) size = foreign.size;
  return Import{
      {std::bit_cast<std::byte*>(base), size}, false, closing(api, user.context, [&api, base] {
        return api.ipc_close_mem_handle(base);
      })};
}

Result<Import> open_pooled(const CudaApi& api, const Place& user, const FileList::File& file,
                           const IpcHandle& pool_pointer) {
  CUmemoryPool pool = nullptr;
  FERRY_TRY(api.check(api.mem_pool_import_from_shareable_handle(
                          &pool, as_os_handle(file.descriptor), by_descriptor, 0),
                      "open the peer's memory pool"));
  CUdeviceptr base = 0;
  auto pointer = std::bit_cast<CUmemPoolPtrExportData>(pool_pointer);
  const CUmemAccessDesc access = access_for(user);
  CUresult result = api.mem_pool_set_access(pool, &access, 1);
  if (result == CUDA_SUCCESS) result = api.mem_pool_import_pointer(&base, pool, &pointer);
  if (result != CUDA_SUCCESS) api.mem_pool_destroy(pool);
  FERRY_TRY(api.check(result, "open memory of the peer's pool"));
  return Import{{std::bit_cast<std::byte*>(base), file.size},
                true,
                closing(api, user.context, [&api, base, pool] {
                  api.mem_free(base);
                  return api.mem_pool_destroy(pool);
                })};
}

CUresult map_file(const CudaApi& api, CUdeviceptr address, const FileList::File& file) {
  CUmemGenericAllocationHandle memory = 0;
  CUresult result =
      api.mem_import_from_shareable_handle(&memory, as_os_handle(file.descriptor), by_descriptor);
  if (result != CUDA_SUCCESS) return result;
  result = api.mem_map(address, file.size, 0, memory, 0);
  api.mem_release(memory);
  return result;
}

Result<Import> open_mapped(const CudaApi& api, const Place& user, const FileList& list) {
  std::size_t size = 0;
  for (const auto& file : list.files) size += file.size;
  CUdeviceptr base = 0;
  FERRY_TRY(api.check(api.mem_address_reserve(&base, size, 0, 0, 0), "reserve addresses"));
  CUresult result = CUDA_SUCCESS;
  std::size_t mapped = 0;
  for (auto file = list.files.begin(); file != list.files.end() && result == CUDA_SUCCESS; ++file) {
    result = map_file(api, base + mapped, *file);
    if (result == CUDA_SUCCESS) mapped += file->size;
  }
  const CUmemAccessDesc access = access_for(user);
  if (result == CUDA_SUCCESS) result = api.mem_set_access(base, size, &access, 1);
  auto close = closing(api, user.context, [&api, base, mapped, size] {
    if (mapped > 0) api.mem_unmap(base, mapped);
    return api.mem_address_free(base, size);
  });
  if (result == CUDA_SUCCESS)
    return Import{{std::bit_cast<std::byte*>(base), size}, true, std::move(close)};
  later(std::move(close));
  return api.check(result, "map the peer's VMM memory").error();
}

}  // namespace

Result<Allocation> find_allocation(const CudaApi& api, const Place& place,
                                   std::span<std::byte> bytes) {
  unsigned has_handle = 0;
  unsigned long long id = 0;
  std::uint64_t handle_types = 0;
  CUmemoryPool pool = nullptr;
  FERRY_TRY(
      api.look_up(bytes.data(),
                  {CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, CU_POINTER_ATTRIBUTE_BUFFER_ID,
                   CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE},
                  has_handle, id, handle_types, pool));
  const bool is_exportable = has_handle != 0 || (handle_types & by_descriptor) != 0;
  if (place.is_contextless && pool == nullptr) {
    FERRY_TRY(Allocation mapped, find_mapped(api, bytes));
    mapped.is_exportable = is_exportable;
    return mapped;
  }
  CUdeviceptr base = 0;
  std::size_t size = 0;
  FERRY_TRY(api.call_in(place.context, "find an allocation", [&] {
    return api.mem_get_address_range(&base, &size, address_of(bytes.data()));
  }));
  return Allocation{pool == nullptr ? Allocation::Kind::plain : Allocation::Kind::pooled,
                    {std::bit_cast<std::byte*>(base), size},
                    id,
                    is_exportable};
}

bool still_exists(const CudaApi& api, const Allocation& allocation) {
  if (allocation.kind == Allocation::Kind::mapped) {
    const auto now = find_mapped(api, allocation.bytes);
    return now && now->id == allocation.id;
  }
  unsigned long long id = 0;
  return api.look_up(allocation.bytes.data(), {CU_POINTER_ATTRIBUTE_BUFFER_ID}, id) &&
         id == allocation.id;
}

Result<Export> share_allocation(const CudaApi& api, ContextHandle context,
                                const Allocation& allocation) {
  return api.in(context, [&]() -> Result<Export> {
    if (allocation.kind == Allocation::Kind::plain) {
      CUipcMemHandle handle{};
      FERRY_TRY(api.check(api.ipc_get_mem_handle(&handle, address_of(allocation.bytes.data())),
                          "export memory"));
      return Export{std::bit_cast<IpcHandle>(handle), nullptr};
    }
    FileList list;
    FERRY_TRY(allocation.kind == Allocation::Kind::pooled ? add_pool(api, allocation, list)
                                                          : add_mappings(api, allocation, list));
    return publish(std::move(list));
  });
}

Result<Import> open_allocation(const CudaApi& api, const Place& user,
                               const ForeignAllocation& allocation) {
  return api.wait_in(user.context, [&]() -> Result<Import> {
    if (allocation.is_plain) return open_plain(api, user, allocation);
    FERRY_TRY(const FileList list, take_files(allocation.handle));
    return list.pool_pointer ? open_pooled(api, user, list.files.front(), *list.pool_pointer)
                             : open_mapped(api, user, list);
  });
}

}  // namespace ferry::detail::gpu
