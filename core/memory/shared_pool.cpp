#include "core/memory/shared_pool.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "core/memory/dependents.hpp"
#include "ferry/try.hpp"

namespace ferry::detail {
namespace {

constexpr std::uint64_t slots_for(std::uint64_t size) noexcept {
  return (size + SharedPool::slot_size - 1) / SharedPool::slot_size;
}

constexpr std::uint64_t table_size(std::uint64_t slots) noexcept {
  return slots_for(slots * sizeof(std::uint64_t)) * SharedPool::slot_size;
}

constexpr std::uint64_t on_offer(std::uint32_t ticket) noexcept {
  return std::uint64_t{ticket} << 32;
}

std::atomic_ref<std::uint64_t> slot_word(const Mapping& pool, std::uint32_t slot) noexcept {
  return std::atomic_ref(reinterpret_cast<std::uint64_t*>(pool.bytes().data())[slot]);
}

struct flock lock_of(std::uint32_t holder, short type) noexcept {
  struct flock lock{};
  lock.l_type = type;
  lock.l_start = holder;
  lock.l_len = 1;
  return lock;
}

bool has_gone(const Fd& pool, std::uint32_t holder) noexcept {
  struct flock lock = lock_of(holder, F_WRLCK);
  return ::fcntl(pool.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

}  // namespace

class SharedPool::Place final : public Storage, public Pooled {
 public:
  Place(std::shared_ptr<SharedPool> its_pool, Run its_run) noexcept
      : pool(std::move(its_pool)), run(its_run) {}
  // A child made by `fork` shares the memory, and does not own it.
  ~Place() override {
    if (::getpid() == pool->process_) pool->give_back(run);
  }

  [[nodiscard]] std::span<std::byte> bytes() const noexcept {
    return pool->mapping_.bytes().subspan(table_size(pool->slots_) + run.first * slot_size,
                                          run.count * slot_size);
  }

  [[nodiscard]] Backing backing() const noexcept override {
    return {pool.get(), pool->mapping_.bytes().subspan(table_size(pool->slots_))};
  }

  std::shared_ptr<SharedPool> pool;
  Run run;
  std::uint32_t ticket = 0;
};

SharedPool::SharedPool(std::uint64_t capacity) noexcept
    : slots_(static_cast<std::uint32_t>(capacity / slot_size)), process_(::getpid()) {}

SharedPool::~SharedPool() { drop_dependents_of(this); }

Result<void> SharedPool::open() {
  FERRY_TRY(Fd file, create_shared_file(table_size(slots_) + slots_ * slot_size));
  FERRY_TRY(id_, identify(file));
  FERRY_TRY(mapping_, Mapping::of(file));
  file_ = std::move(file);
  free_.emplace(0, slots_);
  return {};
}

std::optional<Buffer> SharedPool::allocate(std::size_t size) {
  if (size <= slot_size || size > slots_ * slot_size || ::getpid() != process_) return std::nullopt;
  const std::lock_guard lock(mutex_);
  if (!file_ && !open()) return std::nullopt;
  for (; !handed_over_.empty() && slot_word(mapping_, handed_over_.front().first) == 0;
       handed_over_.pop_front())
    add_free(handed_over_.front());

  const auto count = static_cast<std::uint32_t>(slots_for(size));
  auto run = take_free(count, touched_);
  if (!run) {
    collect();
    run = take_free(count, slots_);
  }
  if (!run) return std::nullopt;
  touched_ = std::max(touched_, run->first + count);
  in_use_ += count;
  auto* place = new Place(shared_from_this(), *run);
  return Access::make<Buffer>(Slice(Ref<Storage>::adopt(place), place->bytes().first(size)));
}

// Takes the lowest free run that fits, because that is the likeliest to be in the CPU's cache.
std::optional<SharedPool::Run> SharedPool::take_free(std::uint32_t count, std::uint32_t below) {
  const auto found =
      std::ranges::find_if(free_, [count](const auto& run) { return run.second >= count; });
  if (found == free_.end() || found->first + count > below) return std::nullopt;
  const Run run{found->first, count};
  auto rest = free_.extract(found);
  rest.key() += count;
  rest.mapped() -= count;
  if (rest.mapped() > 0) free_.insert(std::move(rest));
  return run;
}

void SharedPool::give_back(Run run) {
  const std::lock_guard lock(mutex_);
  in_use_ -= run.count;
  slot_word(mapping_, run.first) == 0 ? add_free(run) : handed_over_.push_back(run);
}

void SharedPool::add_free(Run run) {
  if (const auto after = free_.extract(run.first + run.count)) run.count += after.mapped();
  if (const auto next = free_.lower_bound(run.first); next != free_.begin()) {
    if (auto& [first, count] = *std::prev(next); first + count == run.first) {
      count += run.count;
      return;
    }
  }
  free_.emplace(run.first, run.count);
}

// Takes back the buffers that peers have dropped, and those of peers that have exited.
void SharedPool::collect() {
  std::map<std::uint32_t, bool> gone;
  std::erase_if(handed_over_, [&](Run run) {
    const auto word = slot_word(mapping_, run.first);
    if (const auto holder = static_cast<std::uint32_t>(word.load()); holder != 0) {
      const auto [known, is_new] = gone.try_emplace(holder);
      if (is_new) known->second = has_gone(file_, holder);
      if (!known->second) return false;
    }
    word.store(0);
    add_free(run);
    return true;
  });
}

PoolUse SharedPool::use() {
  const std::lock_guard lock(mutex_);
  collect();
  PoolUse use{slots_ * slot_size, in_use_ * slot_size, 0};
  for (const Run run : handed_over_) use.handed_over += run.count * slot_size;
  return use;
}

std::optional<PoolOffer> SharedPool::offer(Storage& storage,
                                           std::span<const std::byte> payload) noexcept {
  auto* place = dynamic_cast<Place*>(&storage);
  if (place == nullptr || !storage.unique() || payload.size() <= slot_size ||
      payload.data() < place->bytes().data() || &payload.back() > &place->bytes().back())
    return std::nullopt;
  SharedPool& pool = *place->pool;
  place->ticket = pool.last_ticket_.fetch_add(2, std::memory_order_relaxed) + 1;
  slot_word(pool.mapping_, place->run.first).store(on_offer(place->ticket));
  return PoolOffer{pool.id_,
                   static_cast<std::uint64_t>(payload.data() - pool.mapping_.bytes().data()),
                   place->run.first, place->ticket};
}

bool SharedPool::withdraw(Storage& storage) noexcept {
  const auto& place = static_cast<Place&>(storage);
  std::uint64_t standing = on_offer(place.ticket);
  return slot_word(place.pool->mapping_, place.run.first).compare_exchange_strong(standing, 0);
}

class PeerPool::Held final : public Storage, public Pooled {
 public:
  Held(std::shared_ptr<PeerPool> pool, std::uint32_t slot) noexcept
      : pool_(std::move(pool)), slot_(slot) {}
  ~Held() override {
    if (::getpid() == pool_->process_) slot_word(pool_->mapping_, slot_).store(0);
  }

 private:
  std::shared_ptr<PeerPool> pool_;
  std::uint32_t slot_;
};

PeerPool::PeerPool(Mapping mapping) noexcept : mapping_(std::move(mapping)), process_(::getpid()) {}

// Two holders in different pid namespaces can have the same process id. That is safe: the buffers
// of one that has exited just stay taken until the other has gone too.
Result<std::shared_ptr<PeerPool>> PeerPool::map(const Fd& file) {
  struct flock lock = lock_of(static_cast<std::uint32_t>(::getpid()), F_RDLCK);
  if (::fcntl(file.get(), F_OFD_SETLK, &lock) != 0) return os_error("cannot lock the peer's pool");
  FERRY_TRY(Mapping mapping, Mapping::of(file));
  return std::make_shared<PeerPool>(std::move(mapping));
}

std::optional<Buffer> PeerPool::take(const PoolOffer& offer, std::uint64_t size) {
  const auto all = mapping_.bytes();
  if (offer.slot >= all.size() / SharedPool::slot_size || offer.offset > all.size() ||
      size > all.size() - offer.offset)
    return std::nullopt;
  std::uint64_t standing = on_offer(offer.ticket);
  if (!slot_word(mapping_, offer.slot)
           .compare_exchange_strong(standing, standing + static_cast<std::uint32_t>(process_)))
    return std::nullopt;
  return Access::make<Buffer>(Slice(Ref<Storage>::adopt(new Held(shared_from_this(), offer.slot)),
                                    all.subspan(offer.offset, size)));
}

}  // namespace ferry::detail
