#include "ferry/hold_stream.hpp"

#include <atomic>

#include "core/gpu/pool.hpp"

namespace ferry::detail {
namespace {

/// A word in pinned memory that a stream waits on. The destructor sets it, and the stream goes on.
class StreamGate final : public OperationBase::Extension {
 public:
  explicit StreamGate(Slice word) noexcept : word_(std::move(word)) { set(0); }
  ~StreamGate() override { set(1); }

  [[nodiscard]] std::uint32_t* word() const noexcept {
    return reinterpret_cast<std::uint32_t*>(word_.bytes.data());
  }

 private:
  void set(std::uint32_t value) const noexcept { std::atomic_ref(*word()).store(value); }

  Slice word_;
};

}  // namespace

Result<void> hold_stream(Device device, CudaStream stream, OperationBase& operation) {
  if (device == Device()) return Error(Errc::invalid_argument, "the CPU has no streams");
  if (operation.done()) return {};
  FERRY_TRY(const Slice word,
            gpu::allocate(sizeof(std::uint32_t), device.index(), MemoryKind::pinned));
  auto gate = std::make_unique<StreamGate>(word);
  FERRY_TRY(gpu::driver().hold(gpu::place_of(word).context, stream, gate->word()));
  // Keep the word out of the pool until the stream has seen it set.
  order_after(word, stream);
  operation.add_extension(std::move(gate));
  return {};
}

}  // namespace ferry::detail
