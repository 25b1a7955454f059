#include "ferry/region.hpp"

#include "actors/worker/regions/checks.hpp"
#include "actors/worker/regions/key.hpp"
#include "actors/worker/regions/region_state.hpp"

namespace ferry {
namespace {

using namespace detail;

constexpr std::string_view the_region = "the region";

RegionState& of(const std::shared_ptr<RegionState>& state) noexcept {
  return live(state, "Region");
}

Result<std::byte*> word_at(const RegionState& region, std::size_t offset, std::size_t width) {
  FERRY_TRY(check_word(offset, width, reinterpret_cast<std::uintptr_t>(region.memory.data()),
                       region.memory.size(), the_region));
  return region.memory.data() + offset;
}

}  // namespace

Result<Region> Worker::allocate_region(std::size_t size) const {
  FERRY_TRY(auto state, RegionState::allocate(live(state_, "Worker"), size));
  return Access::make<Region>(std::move(state));
}

Region Worker::expose(Buffer memory) const {
  return Access::make<Region>(RegionState::adopt(live(state_, "Worker"), std::move(memory)));
}

Region::~Region() {
  if (state_) state_->worker->loop().submit([state = state_] { state->close(nullptr); });
}

std::size_t Region::size() const noexcept { return of(state_).memory.size(); }

Device Region::device() const noexcept { return of(state_).device(); }

Result<void> Region::after(CudaStream stream) const {
  if (device() == Device())
    return Error(Errc::unsupported,
                 "only a region on a GPU can wait for a stream; synchronise the stream instead");
  order_after(state_->device_memory(state_->memory), stream);
  return {};
}

Future<RegionKey> Region::grant(Rights rights, std::size_t offset, std::size_t size) const {
  return call_on(of(state_).worker->loop(),
                 [state = state_, rights, offset, size]() -> Result<RegionKey> {
                   FERRY_TRY(check_range(offset, size, state->memory.size(), the_region));
                   return state->grant(rights, {{offset, size}});
                 });
}

Future<RegionKey> Region::grant(Rights rights, std::vector<ByteRange> ranges) const {
  return call_on(of(state_).worker->loop(),
                 [state = state_, rights, list = std::move(ranges)]() -> Result<RegionKey> {
                   FERRY_TRY(KeyRanges checked, KeyRanges::from(list, state->memory.size()));
                   return state->grant(rights, std::move(checked));
                 });
}

Future<void> Region::revoke(const RegionKey& key) const {
  const WorkerState& worker = *of(state_).worker;
  const auto secret = secret_of(key);
  if (!secret) return ready_future<void>(worker.loop(), secret.error());
  const auto begin = [state = state_, secret = *secret](Revocation& done) {
    state->revoke(secret, done);
  };
  return launch<Revocation>(worker.loop(), begin)
      .timeout(worker.context().settings().close_timeout);
}

Future<Buffer> Region::close() && {
  const auto worker = of(state_).worker;
  auto begin = [state = std::move(state_)](Pending<Buffer>& done) { state->close(&done); };
  return launch<Pending<Buffer>>(worker->loop(), std::move(begin),
                                 "the wait for peers and accesses to let go of a region")
      .timeout(worker->context().settings().close_timeout);
}

Result<void> Region::read(std::size_t offset, std::span<std::byte> target) const {
  FERRY_TRY(check_range(offset, target.size(), size(), the_region));
  const auto source = state_->memory.subspan(offset, target.size());
  if (state_->is_on_device())
    return gpu::copy_and_wait({{}, target}, state_->device_memory(source));
  copy_bytes(target.data(), source);
  return {};
}

Result<void> Region::write(std::size_t offset, ByteSpan data) const {
  FERRY_TRY(check_range(offset, data.get().size(), size(), the_region));
  const auto target = state_->memory.subspan(offset, data.get().size());
  if (state_->is_on_device())
    return gpu::copy_and_wait(state_->device_memory(target),
                              {{}, {const_cast<std::byte*>(data.get().data()), target.size()}});
  copy_bytes(target.data(), data.get());
  state_->note_local_write(target);
  return {};
}

Result<std::uint64_t> Region::load_word(std::size_t offset, std::size_t width) const {
  FERRY_TRY(std::byte * place, word_at(of(state_), offset, width));
  if (state_->is_on_device()) [[unlikely]] {
    std::uint64_t word = 0;
    FERRY_TRY(read(offset, std::as_writable_bytes(std::span(&word, 1)).first(width)));
    return word;
  }
  if (width == 4) return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(place)).load();
  return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(place)).load();
}

Result<std::uint64_t> Region::apply(std::size_t offset, const Atomic& atomic) const {
  if (!is_known(atomic)) return unknown_atomic();
  FERRY_TRY(std::byte * place, word_at(of(state_), offset, atomic.width));
  if (state_->is_on_device())
    return Error(Errc::unsupported,
                 "the owner of a region in GPU memory has no atomics; use a kernel");
  const std::uint64_t before = perform(atomic, place);
  state_->note_local_write({place, atomic.width});
  return before;
}

Future<std::uint64_t> Region::wait_until(std::size_t offset, std::uint64_t value) const {
  Loop& loop = of(state_).worker->loop();
  const auto place = word_at(*state_, offset, sizeof value);
  if (!place) return ready_future<std::uint64_t>(loop, place.error());
  const auto begin = [state = state_](CounterWait& wait) { state->wait(wait); };
  return launch<CounterWait>(loop, begin, reinterpret_cast<std::uint64_t*>(*place), value);
}

std::span<std::byte> unsafe::view(const Region& region) noexcept {
  return of(Access::state(region)).memory;
}

}  // namespace ferry
