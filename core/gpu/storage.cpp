#include "core/gpu/storage.hpp"

#include <algorithm>
#include <atomic>

#include "core/gpu/pool.hpp"
#include "core/gpu/reclaimer.hpp"
#include "core/memory/buffer.hpp"

namespace ferry::detail {
namespace gpu {
namespace {

std::atomic<std::uint64_t> last_block{0};

/// Stands for an event that could not be recorded.
class FailedEvent final : public Event {
 public:
  explicit FailedEvent(const Error& cause) noexcept : cause_(cause) {}
  Result<bool> passed() override { return cause_; }
  Result<void> await() override { return cause_; }

 private:
  Error cause_;
};

void dispose_of(std::unique_ptr<Block> block) {
  if (!block->pooled.empty()) return_to_pool(std::move(block));
}

}  // namespace

Keep keep_until(Function<void()> release) {
  struct Releaser : Immovable {
    ~Releaser() { later(std::move(cleanup)); }
    Function<void()> cleanup;
  };
  auto keep = std::make_shared<Releaser>();
  keep->cleanup = std::move(release);
  return keep;
}

Block::Block(const Place& its_place, Keep its_keep)
    : serial(++last_block), place(its_place), keep(std::move(its_keep)) {}

Block::~Block() {
  for (const auto& each : exporters_) {
    if (const auto exporter = each.lock()) exporter->on_block_released(serial);
  }
}

void Block::add_exporter(const std::shared_ptr<Exporter>& exporter) {
  const std::lock_guard lock(mutex_);
  std::erase_if(exporters_, [](const auto& each) { return each.expired(); });
  exporters_.push_back(exporter);
}

Result<bool> have_passed(Events& events) {
  while (!events.empty()) {
    FERRY_TRY(const bool passed, events.back()->passed());
    if (!passed) return false;
    events.pop_back();
  }
  return true;
}

Slice GpuStorage::make(std::unique_ptr<Block> block, std::span<std::byte> bytes, Storage* origin) {
  return {Ref<Storage>::adopt(new GpuStorage(std::move(block), origin)), bytes};
}

GpuStorage::~GpuStorage() {
  auto is_idle = [events = std::move(events_)] {
    return std::ranges::all_of(events, [](const auto& recorded) {
      const auto passed = recorded.second->passed();
      return !passed || *passed;
    });
  };
  if (is_idle()) {
    dispose_of(std::move(block_));
  } else {
    once(std::move(is_idle),
         [block = std::move(block_)]() mutable { dispose_of(std::move(block)); });
  }
}

void GpuStorage::add_event(std::span<const std::byte> range, CudaStream stream) {
  if (range.empty()) return;
  auto event = driver().record_event(block_->place.context, stream);
  require_gpu_copies();
  const std::lock_guard lock(mutex_);
  std::erase_if(events_, [](const auto& recorded) {
    const auto passed = recorded.second->passed();
    return passed && *passed;
  });
  events_.emplace_back(range,
                       event ? std::move(*event) : std::make_unique<FailedEvent>(event.error()));
}

void GpuStorage::collect_events(std::span<const std::byte> range, Events& events) {
  const std::lock_guard lock(mutex_);
  std::erase_if(events_, [&](const auto& recorded) {
    if (!overlap(recorded.first, range)) return false;
    const auto passed = recorded.second->passed();
    if (!passed || !*passed) events.push_back(recorded.second);
    return !passed || *passed;
  });
}

Events events_of(const Slice& first, const Slice& second) {
  Events events;
  for (const Slice* side : {&first, &second}) {
    if (side->via_gpu()) GpuStorage::of(*side).collect_events(side->bytes, events);
  }
  return events;
}

Storage* GpuStorage::origin() noexcept {
  if (origin_ == nullptr) return this;
  return block_->keep.use_count() == 1 ? origin_ : nullptr;
}

Result<std::pair<ContextHandle, CudaStream>> stream_for(const Slice& to, const Slice& from) {
  const bool inward = is_on_gpu(to) || from.kind() == MemoryKind::host;
  ContextHandle context = place_of(inward ? to : from).context;
  FERRY_TRY(CudaStream stream, driver().own_stream(context, inward ? CopyDirection::to_device
                                                                   : CopyDirection::to_host));
  return std::pair(context, stream);
}

Result<void> copy_and_wait(const Slice& to, const Slice& from) {
  if (from.bytes.empty() || (!to.via_gpu() && !from.via_gpu())) {
    copy_bytes(to.bytes.data(), from.bytes);
    return {};
  }
  for (const auto& recorded : events_of(to, from)) FERRY_TRY(recorded->await());
  FERRY_TRY(const auto way, stream_for(to, from));
  FERRY_TRY(driver().copy(way.first, way.second, to.bytes.data(), from.bytes));
  FERRY_TRY(const auto end, driver().record_event(way.first, way.second));
  return end->await();
}

}  // namespace gpu

Device Slice::device() const noexcept {
  return gpu::is_on_gpu(*this)
             ? Access::make<Device>(MemoryKind::device, gpu::place_of(*this).device)
             : Device();
}

Result<Slice> adopt_cuda_memory(std::span<std::byte> bytes, const Function<Ref<Storage>()>& own) {
  FERRY_TRY(gpu::Driver * driver, gpu::load_driver());
  FERRY_TRY(const gpu::Place place, bytes.empty() ? gpu::Place() : driver->locate(bytes));
  Ref<Storage> owner = own();
  Storage* origin = owner.get();
  auto block = std::make_unique<gpu::Block>(place, gpu::keep_until([last = std::move(owner)] {}));
  return gpu::GpuStorage::make(std::move(block), bytes, origin);
}

void order_after(const Slice& memory, CudaStream stream) {
  if (memory.kind() != MemoryKind::host)
    gpu::GpuStorage::of(memory).add_event(memory.bytes, stream);
}

}  // namespace ferry::detail

ferry::Result<ferry::Buffer> ferry::Buffer::copy_to(Device target) const {
  FERRY_TRY(Buffer copy,
            target == Device() ? detail::allocate_for_overwrite(size()) : allocate(size(), target));
  FERRY_TRY(detail::gpu::copy_and_wait(copy.state_, state_));
  return copy;
}

ferry::Result<ferry::Buffer> ferry::Bytes::copy_to(Device target) const {
  return detail::Access::make<Buffer>(state_).copy_to(target);
}
