#pragma once

#include <array>
#include <optional>
#include <string>

#include "core/memory/fields.hpp"
#include "core/memory/shared_pool.hpp"
#include "core/os/random.hpp"
#include "ferry/memory_types.hpp"
#include "transports/frame_kinds.hpp"

// The fields in which a mover tells its counterpart at the peer where some memory is. Their layout
// is part of the wire format. The protocol carries them in its frames, and leaves their meaning to
// the movers.

namespace ferry::detail {

/// Where a peer's RDMA adapter can read or write some memory.
struct RemoteKey {
  [[nodiscard]] bool exists() const noexcept { return address != 0; }
  [[nodiscard]] RemoteKey at(std::uint64_t offset) const noexcept {
    return {address + offset, key, takes_atomics};
  }

  std::uint64_t address = 0;
  std::uint32_t key = 0;
  std::uint32_t takes_atomics = 0;
};

/// Which kinds of `IpcDescriptor` a side can open.
struct Capabilities {
  // The bits of `opens_handles`.
  static constexpr std::uint64_t ipc_handles = 1;
  static constexpr std::uint64_t file_lists = 2;
  static constexpr std::uint64_t several_pieces = 4;  ///< In one `offer_piece`.

  Nonce process;                ///< A random number that names its process.
  std::uint64_t opens_handles;  ///< 0 unless the two share a host, and it has CUDA IPC switched on.
};

/// Names GPU memory for a peer, or says why it has no such name.
struct IpcDescriptor {
  enum class Kind : std::uint8_t {
    host_memory = 0,
    token,   ///< Within one process. The handle starts with a secret that names the memory.
    handle,  ///< CUDA IPC.
    other_link,
    switched_off,
    not_exportable,
    file_list,  ///< VMM or pool memory. The handle names its file descriptors.
  };
  static constexpr std::size_t size_unit = 512;

  [[nodiscard]] bool needs_opening() const noexcept {
    return kind == Kind::handle || kind == Kind::file_list;
  }
  [[nodiscard]] bool exists() const noexcept { return kind == Kind::token || needs_opening(); }

  /// Why the memory cannot be opened, for a descriptor that does not exist.
  [[nodiscard]] std::string_view obstacle() const noexcept {
    switch (kind) {
      case Kind::host_memory:
        return "one side's memory is not on a GPU, or the receive came after fetch_grace";
      case Kind::other_link: return "the link is not shared memory";
      case Kind::switched_off: return "cuda_ipc is off on one side";
      default: return "the memory has no IPC handle that this side could open";
    }
  }

  Kind kind = Kind::host_memory;
  // These two describe the whole allocation. They are 0 from a peer that does not know them.
  std::array<std::uint8_t, 3> gpu_fingerprint{};
  std::uint32_t size_units = 0;
  std::uint64_t buffer_id = 0;
  std::uint64_t offset = 0;
  std::array<std::byte, 64> handle{};
};

/// In an announcement: where the receiver can pull the payload from.
struct OfferDescriptor {
  // The flag says whose offer it is. A receiver that does not know it fetches the payload instead.
  // 1 and 8 are the announcement's own.
  static constexpr std::uint64_t cross_memory = 2;
  static constexpr std::uint64_t pooled = 4;

  [[nodiscard]] bool exists() const noexcept { return flags != 0; }

  /// The fields that follow `words` on the wire, for this kind of offer.
  [[nodiscard]] Part tail() const noexcept {
    return (flags & pooled) != 0 ? bytes_of(pool) : Part();
  }
  [[nodiscard]] bool take_tail(Part& body) noexcept {
    return (flags & pooled) == 0 || take_fields(body, pool);
  }

  std::uint64_t flags = 0;
  std::array<std::uint64_t, 2> words{};
  PoolOffer pool{};
};

/// In a fetch: what the sender needs to know about the memory that the payload goes to.
struct TargetDescriptor {
  [[nodiscard]] bool is_on_device() const noexcept { return capabilities.has_value(); }

  void append_to(std::string& body) const {
    if (key.exists() || capabilities || rails != 0) append_field(body, key);
    if (capabilities) append_field(body, *capabilities);
    if (rails != 0) append_field(body, rails);
  }

  /// False if `body` is malformed.
  [[nodiscard]] bool read(Part body) noexcept {
    if (body.empty()) return true;
    if (!take_fields(body, key)) return false;
    if (Capabilities stated{}; take_fields(body, stated)) capabilities = stated;
    return body.empty() || read_body(body, rails);
  }

  /// Only a piece of this size is spread over rails.
  static constexpr std::size_t smallest_spread = std::size_t{256} << 10;

  RemoteKey key;
  std::optional<Capabilities> capabilities;
  std::uint64_t rails = 0;  ///< One bit for each rail on which stripes are welcome.
};

/// The body of `offer_piece`: where the receiver can pull the next bytes of a payload from. If the
/// body has several, one in host memory is padding, which is not copied.
struct PieceOffer {
  static constexpr std::size_t most_in_frame = 128;

  std::uint64_t size;
  IpcDescriptor ipc;
};

/// The body of `open`.
struct OpenRequest {
  Nonce secret;
  std::uint64_t can_map;  ///< 1 if the initiator could map a file of the owner's.
  Capabilities capabilities;
};

/// The answer to `open`, also called the key's terms. From `permit` on, the fields are for movers.
struct Opened {
  /// Why accesses are served by the owner, unless a mover takes the region or knows better.
  [[nodiscard]] std::string_view why_served() const noexcept {
    if (ipc.exists()) return "the region is on a GPU, so only accesses from GPU memory are direct";
    return ipc.kind != IpcDescriptor::Kind::host_memory ? ipc.obstacle()
                                                        : "the link is not shared memory";
  }

  std::uint64_t size;  ///< Of all the key's ranges. The fields for movers describe their extent.
  Rights rights;
  std::uint8_t misalignment;  ///< The address of the extent's first byte, modulo 8.
  std::uint16_t permit;       ///< Which of the control block's permits is this slot's.
  std::uint32_t ticket;       ///< What that permit holds while the slot may be used.
  std::uint64_t offset;       ///< Of that byte, from the start of the region.
  FileId file;
  IpcDescriptor ipc;
  RemoteKey key;
};

}  // namespace ferry::detail
