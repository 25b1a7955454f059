#include "transports/cuda/staged_copy.hpp"

#include "core/memory/buffer.hpp"

namespace ferry::detail::gpu {
namespace {

constexpr std::size_t copied_per_turn = 2 * piece_size;

}  // namespace

StagedCopy::StagedCopy(Copier& copier, CopyOrder order, Wake wake)
    : order_(std::move(order)), wake_(std::move(wake)) {
  if (order_.runs.empty() || (!is_on_gpu(order_.to) && !is_on_gpu(order_.from))) return;
  if (order_.from.kind() == MemoryKind::host) {
    loader_.emplace(copier, wake_);
  } else if (order_.to.kind() == MemoryKind::host) {
    unloader_.emplace(copier, order_.from, order_.runs, wake_);
  } else {
    copy_ = copier.start(std::move(order_), wake_);
  }
}

Result<bool> StagedCopy::advance() {
  if (loader_) return advance_loading(*loader_);
  if (unloader_) return advance_unloading(*unloader_);
  return copy_ ? copy_.poll() : advance_on_host();
}

bool StagedCopy::advance_on_host() {
  for (std::size_t moved = 0; next_run_ < order_.runs.size();) {
    if (moved >= copied_per_turn) {
      wake_();
      return false;
    }
    const Run& run = order_.runs[next_run_];
    const std::size_t size = std::min(run.size, piece_size);
    copy_bytes(order_.to.bytes.data() + run.to, order_.from.bytes.subspan(run.from, size));
    pass(size);
    moved += std::max(size, piece_size / most_runs);
  }
  return true;
}

void StagedCopy::pass(std::size_t size) noexcept {
  Run& run = order_.runs[next_run_];
  ++steps_;
  run.to += size;
  run.from += size;
  run.size -= size;
  if (run.size == 0) ++next_run_;
}

// Each write calls `wake_`, and so brings the next turn.
Result<bool> StagedCopy::advance_loading(Loader& loader) {
  FERRY_TRY(loader.advance());
  for (std::size_t moved = 0;
       next_run_ < order_.runs.size() && moved < copied_per_turn && !loader.congested();) {
    const Run& run = order_.runs[next_run_];
    const std::size_t size = std::min(run.size, piece_size);
    loader.write(order_.to, run.to, order_.from.bytes.subspan(run.from, size), order_.hold);
    pass(size);
    moved += std::max(size, piece_size / most_runs);
  }
  FERRY_TRY(loader.advance());
  return next_run_ == order_.runs.size() && loader.landed() == loader.taken();
}

Result<bool> StagedCopy::advance_unloading(Unloader& unloader) {
  for (std::size_t moved = 0; next_run_ < order_.runs.size();) {
    if (moved >= copied_per_turn) {
      wake_();
      return false;
    }
    FERRY_TRY(const Part ready, unloader.peek());
    if (ready.empty()) return false;
    const Run& run = order_.runs[next_run_];
    const Part part = ready.first(std::min(ready.size(), run.size));
    copy_bytes(order_.to.bytes.data() + run.to, part);
    unloader.consume(part.size());
    pass(part.size());
    moved += part.size();
  }
  return true;
}

AsyncCopy::AsyncCopy(Copier& copier, Slice to, Slice from, Events events, OnEnd on_end)
    : copier_(copier),
      to_(std::move(to)),
      from_(std::move(from)),
      again_([this] { copier_.loop.schedule(*this); }),
      readiness_(copier.when_passed(std::move(events), again_)),
      on_end_(std::move(on_end)) {
  again_();
}

void AsyncCopy::run() noexcept {
  Result<bool> done = readiness_.poll();
  if (done && *done && !staged_ && !from_.bytes.empty())
    staged_.emplace(copier_, CopyOrder{to_, from_, {{0, 0, from_.bytes.size()}}, {}}, again_);
  if (staged_) done = staged_->advance();
  if (done && !*done) return;
  staged_.reset();
  to_ = from_ = {};
  unlink();
  std::exchange(on_end_, {})(done ? Result<void>() : done.error());
}

}  // namespace ferry::detail::gpu
