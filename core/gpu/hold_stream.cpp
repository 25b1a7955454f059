#include "ferry/hold_stream.hpp"

#include <algorithm>

#include "core/gpu/holds.hpp"
#include "core/gpu/pool.hpp"
#include "core/gpu/reclaimer.hpp"

namespace ferry::detail {
namespace {

/// Lets its stream go on when the operation ends.
class StreamGate final : public OperationBase::Extension {
 public:
  StreamGate(std::unique_ptr<gpu::Hold> hold, ReplaceOutcome replace) noexcept
      : hold_(std::move(hold)), replace_(replace) {}
  ~StreamGate() override { static_cast<void>(release()); }

  [[nodiscard]] ReplaceOutcome vetoes(std::optional<Error>& cause) noexcept override {
    if (release()) return nullptr;
    cause = Error(Errc::system,
                  "the held stream had to go on before this operation had ended, because a call "
                  "that synchronises the GPU was waiting for it and blocked the driver");
    return replace_;
  }

 private:
  bool release() noexcept {
    if (!hold_) return true;
    gpu::driver().flush_remote_writes();
    return std::exchange(hold_, nullptr)->release();
  }

  std::unique_ptr<gpu::Hold> hold_;
  ReplaceOutcome replace_;
};

/// The pinned words that held streams wait on. They are never freed.
Result<std::uint32_t*> hold_words(int device) {
  static std::mutex mutex;
  static std::uint32_t* words = nullptr;
  const std::lock_guard lock(mutex);
  if (words != nullptr) return words;
  FERRY_TRY(gpu::ContextHandle context, gpu::driver().primary_context(device));
  FERRY_TRY(std::byte * memory, gpu::driver().allocate({MemoryKind::pinned, device, context},
                                                       gpu::Hold::most_at_once * sizeof *words));
  words = reinterpret_cast<std::uint32_t*>(memory);
  std::fill_n(words, gpu::Hold::most_at_once, 0);
  return words;
}

}  // namespace

Result<void> hold_stream(Device device, CudaStream stream, OperationBase& operation,
                         ReplaceOutcome replace) {
  if (device == Device()) return Error(Errc::invalid_argument, "the CPU has no streams");
  if (operation.done()) return {};
  FERRY_TRY(gpu::make_way_for_cleanups());
  FERRY_TRY(gpu::ContextHandle context, gpu::driver().primary_context(device.index()));
  FERRY_TRY(std::uint32_t* words, hold_words(device.index()));
  // What the transfers will need is made now, since nothing can be while the stream is held.
  if (const auto permit = gpu::Permit::request()) {
    gpu::driver().prepare_for_holds();
    gpu::reserve_pieces(device.index());
  }
  FERRY_TRY(auto hold, gpu::Hold::begin(words));
  FERRY_TRY(gpu::driver().hold(context, stream, hold->word(), hold->value()));
  operation.add_extension(std::make_unique<StreamGate>(std::move(hold), replace));
  return {};
}

}  // namespace ferry::detail
