#include "transports/cuda/ipc/ipc_descriptor.hpp"

#include <cstring>
#include <map>

namespace ferry::detail::gpu {
namespace {

/// All zeros if the system has no randomness to give. No peer is then taken for this process.
const Nonce& process_secret() {
  static const Nonce secret = [] {
    const auto random = make_nonce();
    return random ? *random : Nonce{};
  }();
  return secret;
}

/// A peer never names an address of this process: only a secret that this table knows.
struct Tokens {
  static Tokens& instance() {
    static auto* const tokens = new Tokens;
    return *tokens;
  }

  std::mutex mutex;
  std::map<Nonce, Slice> memory;
};

}  // namespace

Capabilities own_capabilities(bool opens_handles) {
  constexpr auto all =
      Capabilities::ipc_handles | Capabilities::file_lists | Capabilities::several_pieces;
  return {process_secret(), opens_handles ? all : 0};
}

Result<Allocation> exportable_allocation(const Slice& memory, const Capabilities& importer) {
  if (GpuStorage::of(memory).block().shares_its_page) {
    return Error(Errc::unsupported,
                 "the buffer shares its 2 MiB page with others, as it has less than 1 MiB and 128 "
                 "such buffers exist");
  }
  if (memory.kind() == MemoryKind::managed)
    return Error(Errc::unsupported, "managed memory has no IPC handle");
  FERRY_TRY(const Allocation allocation, driver().allocation_of(place_of(memory), memory.bytes));
  if (!allocation.is_exportable) {
    return Error(Errc::unsupported,
                 "the memory has no IPC handle, as with VMM or pool memory that was not made with "
                 "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR");
  }
  if (allocation.kind == Allocation::Kind::plain ||
      (importer.opens_handles & Capabilities::file_lists) != 0)
    return allocation;
  return Error(Errc::unsupported, "the peer's version of Ferry cannot open VMM or pool memory");
}

IpcDescriptor describe_export(const Slice& memory, const Allocation& allocation,
                              const Export& exported) {
  constexpr std::size_t unit = IpcDescriptor::size_unit;
  IpcDescriptor descriptor{
      .kind = allocation.kind == Allocation::Kind::plain ? IpcDescriptor::Kind::handle
                                                         : IpcDescriptor::Kind::file_list,
      .size_units = static_cast<std::uint32_t>((allocation.bytes.size() + unit - 1) / unit),
      .buffer_id = allocation.id,
      .offset = static_cast<std::uint64_t>(memory.bytes.data() - allocation.bytes.data()),
      .handle = exported.handle};
  const std::uint32_t fingerprint = driver().fingerprint(place_of(memory).device);
  std::memcpy(descriptor.gpu_fingerprint.data(), &fingerprint, descriptor.gpu_fingerprint.size());
  return descriptor;
}

std::uint32_t fingerprint_in(const IpcDescriptor& descriptor) noexcept {
  std::uint32_t fingerprint = 0;
  std::memcpy(&fingerprint, descriptor.gpu_fingerprint.data(), descriptor.gpu_fingerprint.size());
  return fingerprint;
}

bool is_this_process(const Capabilities& peer) {
  return peer.process == process_secret() && peer.process != Nonce{};
}

Result<std::unique_ptr<Token>> Token::issue(const Slice& memory, IpcDescriptor& descriptor) {
  FERRY_TRY(const Nonce secret, make_nonce());
  descriptor.kind = IpcDescriptor::Kind::token;
  std::memcpy(descriptor.handle.data(), secret.data(), sizeof secret);
  const std::lock_guard lock(Tokens::instance().mutex);
  Tokens::instance().memory.emplace(secret, memory);
  return std::make_unique<Token>(secret);
}

Result<Slice> Token::redeem(const IpcDescriptor& descriptor) {
  Nonce secret{};
  std::memcpy(secret.data(), descriptor.handle.data(), sizeof secret);
  Tokens& tokens = Tokens::instance();
  const std::lock_guard lock(tokens.mutex);
  const auto found = tokens.memory.find(secret);
  if (found == tokens.memory.end())
    return Error(Errc::closed, "the peer no longer lends that memory");
  return found->second;
}

Token::~Token() {
  std::unique_lock lock(Tokens::instance().mutex);
  const auto last = Tokens::instance().memory.extract(secret_);
  lock.unlock();
}

}  // namespace ferry::detail::gpu
