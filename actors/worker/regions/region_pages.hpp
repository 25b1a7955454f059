#pragma once

#include <unistd.h>

#include "core/memory/shared_file.hpp"
#include "ferry/detail/storage.hpp"
#include "transports/region_sharing.hpp"

namespace ferry::detail {

/// The memory of a region that Ferry has allocated: a mapped file with a control block in front.
class RegionPages final : public Storage {
 public:
  explicit RegionPages(Mapping file) noexcept : file_(std::move(file)) {}

  ~RegionPages() override {
    // A child made by `fork` shares the pages with its parent.
    if (discarded_by_ == ::getpid()) discard_pages(memory());
  }

  [[nodiscard]] RegionControlBlock* control() const noexcept {
    return reinterpret_cast<RegionControlBlock*>(file_.bytes().data());
  }
  [[nodiscard]] std::span<std::byte> memory() const noexcept {
    return file_.bytes().subspan(sizeof(RegionControlBlock));
  }

  /// Has the pages go back to the system with this object, although a peer that is frozen or not
  /// driven may still have them mapped. No peer may access them any more.
  void discard_when_freed() noexcept { discarded_by_ = ::getpid(); }

 private:
  Mapping file_;
  pid_t discarded_by_ = 0;
};

}  // namespace ferry::detail
