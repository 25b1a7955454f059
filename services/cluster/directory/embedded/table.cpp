#include "services/cluster/directory/embedded/table.hpp"

#include "ferry/try.hpp"
#include "services/cluster/directory/embedded/format.hpp"

namespace ferry::detail::directory {
namespace {

Error full_error(std::size_t limit, std::string_view what) {
  return make_error(Errc::refused, "the directory is full: it holds at most {} {}", limit, what);
}

}  // namespace

Result<Reply> Table::apply(const Request& request, TimePoint now) {
  using Kind = Request::Kind;
  FERRY_TRY(check_limits(request));
  Entry* entry = find(request.key);
  if (request.is_conditional() && (entry == nullptr || entry->created != request.created))
    return Reply{};
  switch (request.kind) {
    case Kind::grant: return grant(request.time_to_live, now);
    case Kind::renew:
      if (!leases_.contains(request.lease)) return lease_ended_error(request.lease);
      restart(request.lease, leases_.at(request.lease), now);
      return Reply{};
    case Kind::revoke: revoke(request.lease); return Reply{};
    case Kind::create: return create(request);
    case Kind::update: return update(*entry, request.value);
    case Kind::remove:
      leases_.at(entry->lease).keys.erase(request.key);
      remove(request.key);
      return Reply{.changed = true};
    case Kind::get:
      if (entry == nullptr) return no_such_key_error(request.key);
      return Reply{.entry = *entry};
  }
  return make_error(Errc::unsupported, "the directory knows no call of kind {}",
                    static_cast<int>(request.kind));
}

Result<Reply> Table::grant(Nanoseconds time_to_live, TimePoint now) {
  if (leases_.size() >= most_leases) return full_error(most_leases, "leases");
  const LeaseId id = ++last_number_;
  restart(id, leases_[id] = Lease{time_to_live}, now);
  return Reply{.lease = {id, time_to_live}};
}

void Table::restart(LeaseId id, Lease& lease, TimePoint now) {
  deadlines_.erase({lease.deadline, id});
  lease.deadline = now + lease.time_to_live;
  lease.extended = false;
  deadlines_.emplace(lease.deadline, id);
}

void Table::revoke(LeaseId id) {
  const auto lease = leases_.extract(id);
  if (!lease) return;
  deadlines_.erase({lease.mapped().deadline, id});
  for (const std::string& key : lease.mapped().keys) remove(key);
}

Result<Reply> Table::create(const Request& request) {
  const auto lease = leases_.find(request.lease);
  if (lease == leases_.end()) return lease_ended_error(request.lease);
  if (const Entry* existing = find(request.key)) return Reply{.entry = *existing};
  if (entries_.size() >= most_keys) return full_error(most_keys, "keys");
  FERRY_TRY(check_room(request.key.size() + request.value.size()));
  const Entry entry{request.key, request.value, request.lease, ++last_number_};
  bytes_ += entry.key.size() + entry.value.size();
  entries_.emplace(entry.created, entry);
  created_by_key_.emplace(entry.key, entry.created);
  lease->second.keys.insert(entry.key);
  append_record(changes_, record::Put{entry});
  return Reply{.entry = entry};
}

Result<Reply> Table::update(Entry& entry, const std::string& value) {
  if (value.size() > entry.value.size()) FERRY_TRY(check_room(value.size() - entry.value.size()));
  bytes_ = bytes_ - entry.value.size() + value.size();
  entry.value = value;
  entry.value.shrink_to_fit();
  append_record(changes_, record::Put{entry});
  return Reply{.changed = true};
}

void Table::remove(const std::string& key) {
  const auto entry = entries_.extract(created_by_key_.extract(key).mapped());
  bytes_ -= key.size() + entry.mapped().value.size();
  append_record(changes_, record::Removal{key});
}

Entry* Table::find(const std::string& key) {
  const auto found = created_by_key_.find(key);
  return found == created_by_key_.end() ? nullptr : &entries_.at(found->second);
}

Result<void> Table::check_room(std::size_t more_bytes) const {
  if (bytes_ + more_bytes > most_bytes) return full_error(most_bytes, "bytes of keys and values");
  return {};
}

void Table::expire(TimePoint now) {
  while (next_expiry() <= now) revoke(deadlines_.begin()->second);
}

TimePoint Table::next_expiry() const noexcept {
  return deadlines_.empty() ? TimePoint::max() : deadlines_.begin()->first;
}

void Table::extend_leases(TimePoint now) {
  for (auto& [id, lease] : leases_) {
    if (!lease.extended) restart(id, lease, now);
    lease.extended = true;
  }
}

std::string Table::snapshot() const {
  std::string records;
  append_record(records, record::Snapshot{static_cast<std::uint32_t>(entries_.size())});
  for (const auto& [created, entry] : entries_) append_record(records, record::Put{entry});
  return records;
}

}  // namespace ferry::detail::directory
