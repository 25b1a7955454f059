#pragma once

#include "core/gpu/storage.hpp"
#include "core/os/random.hpp"

// How one side lets the other reach its GPU memory. The two structs go on the wire.

namespace ferry::detail::gpu {

/// What a borrower can use.
struct Capabilities {
  /// `opens_handles`: the peer is on this host, and IPC is on here.
  static Capabilities of_this_process(bool opens_handles);
  [[nodiscard]] bool is_this_process() const;

  Nonce process;
  std::uint64_t opens_handles;
};

struct IpcDescriptor {
  enum class Kind : std::uint8_t {
    host_memory = 0,
    token,   ///< Within one process. The handle starts with a secret that names the memory.
    handle,  ///< CUDA IPC.
    // Why there is none.
    other_link,
    switched_off,
    not_exportable,
  };

  [[nodiscard]] bool exists() const noexcept { return kind == Kind::token || kind == Kind::handle; }
  /// For one that does not.
  [[nodiscard]] std::string_view obstacle() const noexcept;

  Kind kind = Kind::host_memory;
  std::array<std::uint8_t, 7> unused{};
  std::uint64_t buffer_id = 0;
  std::uint64_t offset = 0;
  IpcHandle handle{};
};

/// A token, which works while this lives. Any thread.
class Token : Immovable {
 public:
  /// Makes `loan` name `memory`.
  static Result<std::unique_ptr<Token>> issue(const Slice& memory, IpcDescriptor& loan);
  static Result<Slice> redeem(const IpcDescriptor& loan);

  explicit Token(const Nonce& secret) noexcept : secret_(secret) {}
  ~Token();

 private:
  Nonce secret_;
};

}  // namespace ferry::detail::gpu
