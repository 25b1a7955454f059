#pragma once

#include <optional>

#include "core/gpu/driver.hpp"

// The file descriptors that stand for VMM and pool memory, on their way to another process. That
// process takes them with `pidfd_getfd`, so it needs the right to trace their owner.

namespace ferry::detail::gpu {

struct FileList {
  struct File {
    Fd descriptor;
    std::uint64_t size;
  };

  std::vector<File> files;                ///< Never empty.
  std::optional<IpcHandle> pool_pointer;  ///< If set, the one file is a pool.
};

/// Published lists may use a quarter of the process's descriptors.
Result<void> check_room_for_files(std::size_t count);

Result<Export> publish(FileList list);
Result<FileList> take_files(const IpcHandle& opaque);

}  // namespace ferry::detail::gpu
