#include "core/gpu/storage.hpp"

#include <algorithm>
#include <atomic>

#include "core/gpu/pool.hpp"
#include "core/gpu/reclaimer.hpp"
#include "core/memory/buffer.hpp"
#include "core/memory/dependents.hpp"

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
  Result<void> precede(ContextHandle /*context*/, CudaStream /*stream*/) override { return cause_; }

 private:
  Error cause_;
};

void dispose_of(std::unique_ptr<Block> block) {
  if (!block->pooled.empty()) return_to_pool(std::move(block));
}

/// A dropped block, while the application's work on it may be unfinished.
struct Retired {
  /// An event that fails says nothing about its work, which then counts as unknown.
  bool has_no_events_left() {
    const auto passed = have_passed(events);
    has_unknown_work |= !passed;
    return !passed || *passed;
  }

  void dispose() {
    if (has_unknown_work) driver().await_context(block->place.context);
    dispose_of(std::move(block));
  }

  std::unique_ptr<Block> block;
  Events events;
  bool has_unknown_work;
};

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
  drop_dependents_of(this);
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
  Retired retired{std::move(block_), {}, has_unknown_work_};
  for (auto& [range, event] : events_) retired.events.push_back(std::move(event));
  if (retired.has_no_events_left() && !retired.has_unknown_work) {
    retired.dispose();
  } else {
    const auto shared = std::make_shared<Retired>(std::move(retired));
    once([shared] { return shared->has_no_events_left(); }, [shared] { shared->dispose(); });
  }
}

void GpuStorage::add_event(std::span<const std::byte> range, CudaStream stream) {
  if (range.empty()) return;
  auto event = driver().record_event(block_->place.context, stream);
  if (!event) lose_track_of_work();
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
    if (passed && *passed) return true;
    events.push_back(recorded.second);
    return dynamic_cast<FailedEvent*>(recorded.second.get()) != nullptr;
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

Result<Route> route_for(const Slice& to, const Slice& from, std::size_t lane) {
  const auto place = [](const Slice& side) {
    return side.kind() == MemoryKind::host ? Place{MemoryKind::host} : place_of(side);
  };
  return driver().route(place(to), place(from), lane);
}

Result<void> copy_and_wait(const Slice& to, const Slice& from) {
  for (const auto& recorded : events_of(to, from)) FERRY_TRY(recorded->await());
  if (from.bytes.empty() || (!is_on_gpu(to) && !is_on_gpu(from))) {
    copy_bytes(to.bytes.data(), from.bytes);
    return {};
  }
  FERRY_TRY(const Route way, route_for(to, from));
  const CopyRange whole{to.bytes.data(), from.bytes.data(), from.bytes.size()};
  FERRY_TRY(driver().copy(way, {&whole, 1}));
  const auto end = driver().record_event(way.context, way.stream);
  return end ? (*end)->await() : driver().finish(way);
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
  block->size = bytes.size();
  return gpu::GpuStorage::make(std::move(block), bytes, origin);
}

void order_after(const Slice& memory, CudaStream stream) {
  if (memory.kind() != MemoryKind::host)
    gpu::GpuStorage::of(memory).add_event(memory.bytes, stream);
}

void order_before(const Slice& memory, std::optional<CudaStream> stream) {
  if (memory.kind() == MemoryKind::host || memory.bytes.empty()) return;
  if (!stream && gpu::is_on_gpu(memory)) gpu::GpuStorage::of(memory).lose_track_of_work();
  for (const auto& event : gpu::events_of(memory)) {
    // Pinned memory is exported as the host's, whose readers are in no stream.
    if (!gpu::is_on_gpu(memory) ||
        !event->precede(gpu::place_of(memory).context, stream.value_or(nullptr)))
      static_cast<void>(event->await());
  }
}

Result<Buffer> gpu::copy_in_stream(std::span<std::byte> bytes, CudaStream stream,
                                   Function<void()> release) {
  FERRY_TRY(Driver * loaded, load_driver());
  FERRY_TRY(const Place place, loaded->locate(bytes));
  FERRY_TRY(Slice copy, allocate(bytes.size(), place.device, place.kind));
  const CopyRange whole{copy.bytes.data(), bytes.data(), bytes.size()};
  FERRY_TRY(loaded->copy({place.context, stream}, {&whole, 1}));
  auto source = std::make_unique<Block>(place, keep_until(std::move(release)));
  order_after(GpuStorage::make(std::move(source), bytes), stream);
  order_after(copy, stream);
  return Access::make<Buffer>(std::move(copy));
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
