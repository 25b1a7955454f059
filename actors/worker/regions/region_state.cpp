#include "actors/worker/regions/region_state.hpp"

#include "actors/worker/regions/key.hpp"
#include "protocol/rma/responder.hpp"

namespace ferry::detail {
namespace {

constexpr std::size_t largest_region = std::size_t{1} << 46;

}  // namespace

RegionState::RegionState(WorkerState& its_worker, Buffer buffer, RegionPages* pages, Fd file,
                         const FileId& id)
    : ServedRegion(Access::state(buffer).bytes, pages != nullptr ? pages->control() : nullptr, id),
      worker(its_worker.shared_from_this()),
      buffer_(std::move(buffer)),
      pages_(pages),
      file_(std::move(file)),
      users_(its_worker.loop()),
      waits_(its_worker.loop(),
             pages != nullptr ? pages->control()->owner_sleeps : unshared_sleeps_) {
  if (Access::state(buffer_).via_gpu()) device_storage_ = Access::state(buffer_).storage;
}

RegionState::~RegionState() {
  device_storage_ = {};
  const bool has_lost_peers = users_.has_lost_peers();
  if (permits.has_issued_any() && !has_lost_peers) pages_->discard_when_freed();
  Pending<Buffer>* closer = closers_.front();
  if (closer == nullptr) return;
  // A lost peer may go on writing through its own mapping, so the caller then gets a copy, and the
  // original pages are left to that peer.
  closer->finish(has_lost_peers ? try_copy_of(memory) : std::move(buffer_));
}

std::shared_ptr<RegionState> RegionState::share(RegionState* state) {
  const auto destroy_later = [](RegionState* last) {
    const Ref<Loop> loop(last->worker->loop());
    loop->submit([last] { last->worker->loop().defer([last] { delete last; }); });
  };
  return {state, destroy_later};
}

Result<std::shared_ptr<RegionState>> RegionState::allocate(WorkerState& worker, std::size_t size) {
  if (size > largest_region)
    return make_error(Errc::out_of_memory, "cannot allocate a region of {} bytes", size);
  FERRY_TRY(Fd file, create_shared_file(sizeof(RegionControlBlock) + size));
  FERRY_TRY(const FileId id, identify(file));
  FERRY_TRY(Mapping mapping, Mapping::of(file));
  auto* pages = new RegionPages(std::move(mapping));
  auto buffer = Access::make<Buffer>(Slice(Ref<Storage>::adopt(pages), pages->memory()));
  return share(new RegionState(worker, std::move(buffer), pages, std::move(file), id));
}

std::shared_ptr<RegionState> RegionState::adopt(WorkerState& worker, Buffer buffer) {
  return share(new RegionState(worker, std::move(buffer), nullptr, {}, {}));
}

Result<RegionKey> RegionState::grant(Rights rights, KeyRanges ranges) {
  if (rights < Rights::read || rights > Rights::read_write)
    return Error(Errc::invalid_argument, "there are no such rights");
  if (worker->is_torn_down()) return worker_stopped_error();
  FERRY_TRY(const Nonce secret, make_nonce());
  auto grant = std::make_shared<IssuedKey>();
  grant->key = secret;
  grant->region = shared_from_this();
  grant->memory = memory.subspan(ranges.extent.offset, ranges.extent.size);
  grant->ranges = std::move(ranges.list);
  grant->rights = rights;
  worker->keys().emplace(secret, std::move(grant));
  users_.add(secret);
  return key_for(secret);
}

void RegionState::revoke(const Nonce& secret, Revocation& done) {
  if (!users_.knows(secret)) {
    return done.end(
        Error(Errc::invalid_argument, "the key is not this region's, or was revoked before"));
  }
  withdraw(secret);
  users_.await_unused(secret, done);
}

void RegionState::withdraw(const Nonce& secret) {
  const auto entry = worker->keys().extract(secret);
  while (OpenKey* opening = entry ? entry.mapped()->open_keys.front() : nullptr) opening->revoke();
}

void RegionState::close(Pending<Buffer>* done) {
  if (done != nullptr) closers_.push_back(*done);
  if (permits.has_issued_any()) pages_->control()->closed.store(1);
  for (const Nonce& secret : users_.keys()) withdraw(secret);
  const Error closed(Errc::closed, "the region was closed");
  waits_.fail_all(closed);
  while (CounterWait* wait = gpu_waits_.front()) wait->end(closed);
}

void RegionState::wait(CounterWait& wait) {
  worker->loop().host_wait(wait);
  if (!is_on_device()) return waits_.add(wait);
  gpu_waits_.push_back(wait);
  wait.watcher = std::make_unique<CounterWatch>(
      worker->cuda().copier(),
      device_memory({reinterpret_cast<std::byte*>(wait.counter), sizeof wait.value}), wait.value,
      [&wait](const Result<std::uint64_t>& outcome) { wait.end(outcome); });
}

void RegionState::note_local_write(Part range) {
  if (worker->loop().can_call()) return waits_.on_written(range);
  if (waits_.note_written(range))
    worker->loop().post([self = shared_from_this()] { self->waits_.check_noted(); });
}

}  // namespace ferry::detail
