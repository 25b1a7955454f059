#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>

#include "core/os/fd.hpp"

// Memory that processes share: a memfd whose size nobody can change.

namespace ferry::detail {

Result<Fd> create_shared_file(std::size_t size);

/// Names a file that another process has open: its descriptor there, and the device and inode by
/// which to check that it is still the same file.
struct FileId {
  std::uint64_t descriptor = 0;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;  ///< 0 for no file.
};

Result<FileId> identify(const Fd& file);

/// Opens a file that `process` holds, which the system allows to the same user.
Result<Fd> open_file_of(pid_t process, const FileId& file);

/// Returns the whole pages within `memory`, part of a `Mapping`, to the system. They then read as
/// zeros.
void discard_pages(std::span<std::byte> memory) noexcept;

/// `madvise` for the whole pages in `memory`.
void advise_pages(std::span<std::byte> memory, int advice) noexcept;

/// All of a shared file, readable and writable.
class Mapping {
 public:
  /// Checks the seals first: a file that can shrink would let a peer crash this side.
  static Result<Mapping> of(const Fd& file);

  Mapping() = default;
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace ferry::detail
