#pragma once

#include "transports/cuda/staging.hpp"

namespace ferry::detail::gpu {

/// A copy within this process, of any number of runs, where one side at least is `via_gpu`. A side
/// that is pageable goes through pinned memory, and is touched only inside `advance`.
class StagedCopy : Immovable {
 public:
  /// No run is empty.
  StagedCopy(Copier& copier, CopyOrder order, Wake wake);

  /// Does a bounded amount of work. True once all has landed; until then `wake` will be called.
  Result<bool> advance();

  /// Whether the copier has all of it, so that it goes on without `advance`.
  [[nodiscard]] bool is_issued() const noexcept { return static_cast<bool>(copy_); }

  /// Grows whenever a part has been copied.
  [[nodiscard]] std::uint64_t steps() const noexcept {
    return steps_ + copy_.progress() + (loader_ ? loader_->landed() : 0);
  }

 private:
  bool advance_on_host();
  Result<bool> advance_loading(Loader& loader);
  Result<bool> advance_unloading(Unloader& unloader);
  void pass(std::size_t size) noexcept;

  CopyOrder order_;
  Wake wake_;
  std::size_t next_run_ = 0;
  std::uint64_t steps_ = 0;
  Copy copy_;
  std::optional<Loader> loader_;
  std::optional<Unloader> unloader_;
};

/// A staged copy of all of `from`, after some events, that drives itself from the ready queue.
/// `on_end` is called from there, and may destroy it.
class AsyncCopy final : public DeviceCopier::Copy, Job {
 public:
  using OnEnd = DeviceCopier::OnEnd;

  AsyncCopy(Copier& copier, Slice to, Slice from, Events events, OnEnd on_end);
  AsyncCopy(Copier& copier, const Slice& to, const Slice& from, OnEnd on_end)
      : AsyncCopy(copier, to, from, events_of(to, from), std::move(on_end)) {}

 private:
  void run() noexcept override;

  Copier& copier_;
  Slice to_;
  Slice from_;
  Wake again_;
  gpu::Copy readiness_;
  std::optional<StagedCopy> staged_;
  OnEnd on_end_;
};

/// A worker's copier, as its mailbox sees it.
class MailboxCopier final : public DeviceCopier {
 public:
  explicit MailboxCopier(Copier& copier) noexcept : copier_(copier) {}

  std::unique_ptr<Copy> copy(const Slice& to, const Slice& from, OnEnd on_end) override {
    return std::make_unique<AsyncCopy>(copier_, to, from, std::move(on_end));
  }
  [[nodiscard]] bool writes_to(const Slice& memory) const noexcept override {
    return copier_.writes_to(memory);
  }

 private:
  Copier& copier_;
};

}  // namespace ferry::detail::gpu
