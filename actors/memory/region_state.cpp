#include "actors/memory/region_state.hpp"

#include "actors/memory/key.hpp"
#include "actors/protocol/responder.hpp"

namespace ferry::detail {
namespace {

constexpr std::size_t largest_region = std::size_t{1} << 46;

}  // namespace

RegionState::RegionState(WorkerState& its_worker, Buffer buffer, RegionBoard* board, Fd file,
                         const FileId& id)
    : Exposure(Access::state(buffer).bytes, board, id),
      worker(its_worker.shared_from_this()),
      buffer_(std::move(buffer)),
      file_(std::move(file)),
      owner_sleeps_(board != nullptr ? board->owner_sleeps : unshared_sleeps_) {
  if (Access::state(buffer_).via_gpu()) gpu_storage_ = Access::state(buffer_).storage;
}

RegionState::~RegionState() {
  gpu_storage_ = {};
  Pending<Buffer>* closer = closers_.front();
  if (closer != nullptr) closer->finish(quarantined ? try_copy_of(memory) : std::move(buffer_));
}

std::shared_ptr<RegionState> RegionState::share(RegionState* state) {
  const auto destroy_later = [](RegionState* last) {
    const Ref<Loop> loop = last->worker->loop;
    loop->submit([last] { last->worker->loop->defer([last] { delete last; }); });
  };
  return {state, destroy_later};
}

Result<std::shared_ptr<RegionState>> RegionState::allocate(WorkerState& worker, std::size_t size) {
  if (size > largest_region)
    return make_error(Errc::out_of_memory, "cannot allocate a region of {} bytes", size);
  FERRY_TRY(Fd file, create_shared_file(sizeof(RegionBoard) + size));
  FERRY_TRY(const FileId id, identify(file));
  FERRY_TRY(Mapping mapping, Mapping::of(file));
  const auto bytes = mapping.bytes();
  auto buffer =
      Access::make<Buffer>(Slice(Ref<Storage>::adopt(new OwnerStorage<Mapping>(std::move(mapping))),
                                 bytes.subspan(sizeof(RegionBoard))));
  return share(new RegionState(worker, std::move(buffer),
                               reinterpret_cast<RegionBoard*>(bytes.data()), std::move(file), id));
}

std::shared_ptr<RegionState> RegionState::adopt(WorkerState& worker, Buffer buffer) {
  return share(new RegionState(worker, std::move(buffer), nullptr, {}, {}));
}

Result<RegionKey> RegionState::grant(Rights rights, std::size_t offset, std::size_t size) {
  if (worker->torn_down) return worker_stopped_error();
  FERRY_TRY(const Nonce secret, make_nonce());
  auto grant = std::make_shared<Grant>();
  grant->region = shared_from_this();
  grant->memory = memory.subspan(offset, size);
  grant->rights = rights;
  worker->keys.emplace(secret, std::move(grant));
  secrets_.insert(secret);
  return key_for(secret);
}

void RegionState::revoke(const Nonce& secret, Pending<void>& done) {
  if (secrets_.erase(secret) == 0) {
    return done.finish(
        Error(Errc::invalid_argument, "the key is not this region's, or was revoked before"));
  }
  const auto found = worker->keys.find(secret);
  if (found == worker->keys.end()) return done.finish({});
  auto waiting = std::make_unique<List<Pending<void>>>();
  waiting->push_back(done);
  found->second->on_unused = [waiting = std::move(waiting)] { finish_all<void>(*waiting, {}); };
  withdraw(secret);
}

void RegionState::withdraw(const Nonce& secret) {
  const auto entry = worker->keys.extract(secret);
  while (Opening* opening = entry ? entry.mapped()->openings.front() : nullptr) opening->revoke();
}

void RegionState::close(Pending<Buffer>* done) {
  if (done != nullptr) closers_.push_back(*done);
  for (const Nonce& secret : std::exchange(secrets_, {})) withdraw(secret);
  for (auto* list : {&waits_, &gpu_waits_}) {
    while (Wait* wait = list->front()) wait->end(Error(Errc::closed, "the region was closed"));
  }
  Poller::unlink();
}

void RegionState::wait(Wait& wait) {
  (via_gpu() ? gpu_waits_ : waits_).push_back(wait);
  worker->loop->host_wait(wait);
  if (!via_gpu()) return on_written();
  wait.watcher = std::make_unique<CounterWatch>(
      worker->copier, on_gpu({reinterpret_cast<std::byte*>(wait.counter), sizeof wait.value}),
      wait.value, [&wait](const Result<std::uint64_t>& outcome) { wait.end(outcome); });
}

void RegionState::note_local_write() {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (owner_sleeps_.load(std::memory_order_relaxed) == 0 || owner_sleeps_.exchange(0) == 0) return;
  worker->loop->submit([self = shared_from_this()] { self->on_written(); });
}

void RegionState::on_written() noexcept {
  if (waits_.empty()) return;
  end_reached();
  if (waits_.empty() || Poller::linked() || worker->loop->closed()) return;
  owner_sleeps_.store(0, std::memory_order_relaxed);
  worker->loop->activate(*this);
}

std::size_t RegionState::poll() noexcept {
  const std::size_t ended = end_reached();
  if (waits_.empty()) Poller::unlink();
  return ended;
}

std::size_t RegionState::end_reached() noexcept {
  std::size_t ended = 0;
  for (Wait* wait = waits_.front(); wait != nullptr;) {
    Wait* next = waits_.after(*wait);
    if (const std::uint64_t value = std::atomic_ref(*wait->counter).load(std::memory_order_acquire);
        value >= wait->value) {
      wait->end(value);
      ++ended;
    }
    wait = next;
  }
  return ended;
}

// As with the ring's doorbell, each side writes and then looks, with a fence between.
bool RegionState::park() noexcept {
  if (waits_.empty()) return true;
  owner_sleeps_.store(1);
  for (const Wait* wait = waits_.front(); wait != nullptr; wait = waits_.after(*wait)) {
    if (std::atomic_ref(*wait->counter).load() >= wait->value) return false;
  }
  return true;
}

}  // namespace ferry::detail
