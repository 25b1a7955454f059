#include "transports/cuda/ipc/import_cache.hpp"

#include <algorithm>

#include "core/gpu/holds.hpp"
#include "core/gpu/reclaimer.hpp"

namespace ferry::detail::gpu {
namespace {

/// An open takes about a millisecond, so one that has failed is not tried for every message.
constexpr std::chrono::seconds retry_delay{10};

Error held_error() {
  return {Errc::refused, "the peer's memory cannot be opened while a stream is held"};
}

Result<Import> open_foreign(const IpcDescriptor& descriptor, const Place& user) {
  return driver().open(user, {descriptor.handle, descriptor.kind == IpcDescriptor::Kind::handle,
                              std::size_t{descriptor.size_units} * IpcDescriptor::size_unit});
}

Slice slice_of(const Import& imported, const Place& user, Keep keep) {
  const Place place{MemoryKind::device, user.device, user.context, imported.is_contextless};
  return GpuStorage::make(std::make_unique<Block>(place, std::move(keep)), imported.bytes);
}

}  // namespace

Result<Slice> open_now(const IpcDescriptor& descriptor, const Place& user,
                       std::shared_ptr<void> until_closed) {
  const auto permit = Permit::request();
  if (!permit) return held_error();
  FERRY_TRY(Import imported, open_foreign(descriptor, user));
  auto keep = keep_until(
      [close = std::move(imported.close), last = std::move(until_closed)]() mutable { close(); });
  return slice_of(imported, user, std::move(keep));
}

/// The reclaimer may fill it in.
struct ImportCache::Opening {
  void settle(Result<Import> result) {
    outcome = std::move(result);
    is_settled = true;
  }
  [[nodiscard]] bool is_open() const noexcept { return is_settled && outcome; }

  Result<Import> outcome = held_error();
  std::atomic<bool> is_settled{false};
};

Result<Slice> ImportCache::get(const IpcDescriptor& descriptor, const Place& user,
                               const std::shared_ptr<void>& until_closed) {
  auto known = std::ranges::find_if(entries_, [&](const Entry& each) {
    return each.buffer_id == descriptor.buffer_id && each.handle == descriptor.handle &&
           each.context == user.context;
  });
  if (known != entries_.end() && known->opening->is_settled && !known->opening->is_open() &&
      Clock::now() - known->made_at > retry_delay)
    entries_.erase(std::exchange(known, entries_.end()));
  known != entries_.end() ? entries_.splice(entries_.begin(), entries_, known)
                          : add(descriptor, user, until_closed);
  const Entry& entry = entries_.front();
  if (!entry.opening->is_settled) return held_error();
  if (!entry.opening->outcome) return entry.opening->outcome.error();
  return slice_of(*entry.opening->outcome, user, entry.keep);
}

// The reclaimer works in order, so it closes an allocation only after it has opened it.
void ImportCache::add(const IpcDescriptor& descriptor, const Place& user,
                      std::shared_ptr<void> until_closed) {
  const auto opening = std::make_shared<Opening>();
  const Keep keep = keep_until([opening, last = std::move(until_closed)] {
    if (opening->is_open()) opening->outcome->close();
  });
  if (const auto permit = Permit::request()) {
    opening->settle(open_foreign(descriptor, user));
  } else {
    later([opening, descriptor, user, wanted = std::weak_ptr(keep)] {
      if (!wanted.expired()) opening->settle(open_foreign(descriptor, user));
    });
  }
  if (entries_.size() == capacity_) entries_.pop_back();
  entries_.push_front(
      {descriptor.buffer_id, descriptor.handle, user.context, opening, keep, Clock::now()});
}

void ImportCache::remove(std::uint64_t buffer_id) {
  entries_.remove_if([buffer_id](const Entry& each) { return each.buffer_id == buffer_id; });
}

std::size_t ImportCache::open_count() const noexcept {
  return static_cast<std::size_t>(
      std::ranges::count_if(entries_, [](const Entry& each) { return each.opening->is_open(); }));
}

}  // namespace ferry::detail::gpu
