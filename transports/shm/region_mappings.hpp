#pragma once

#include <sys/types.h>

#include <map>
#include <memory>

#include "core/memory/shared_file.hpp"
#include "core/runtime/loop.hpp"

namespace ferry::detail::shm {

/// The regions of one peer that this side has mapped. All keys of a region share one mapping, which
/// is kept for the next key, because faulting its pages in again costs several times as much as
/// copying them. A mapping allows no access by itself: that takes a key's permit.
///
/// A mapping that no key uses goes when its region has closed, when it has been idle for long, or
/// when there are too many. Calls are for the loop's thread, and so is dropping a mapping.
class RegionMappings final : public std::enable_shared_from_this<RegionMappings>, Timer {
 public:
  RegionMappings(Loop& loop, pid_t peer) noexcept : loop_(loop), peer_(peer) {}

  Result<std::shared_ptr<const Mapping>> map(const FileId& file);

  /// From now on, a mapping goes with its last key.
  void keep_none() noexcept;

 private:
  struct Entry {
    Mapping mapping;
    std::size_t keys = 0;
    TimePoint idle_since = {};
  };
  using Entries = std::map<std::pair<std::uint64_t, std::uint64_t>, Entry>;

  void release(Entries::iterator entry) noexcept;
  void expire() noexcept override;

  Loop& loop_;
  pid_t peer_;
  Entries in_use_;  ///< These two are by device and inode.
  Entries idle_;
  bool keeps_idle_ = true;
};

}  // namespace ferry::detail::shm
