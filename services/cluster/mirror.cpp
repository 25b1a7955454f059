#include "services/cluster/mirror.hpp"

#include <algorithm>
#include <unordered_set>

#include "services/cluster/records.hpp"

namespace ferry::detail {

const Record* Mirror::find(std::string_view key) const {
  const auto found = records_.find(key);
  return found != records_.end() ? &found->second : nullptr;
}

std::vector<const Record*> Mirror::under(std::string_view prefix) const {
  std::vector<const Record*> found;
  for (auto each = records_.lower_bound(prefix);
       each != records_.end() && each->first.starts_with(prefix); ++each)
    found.push_back(&each->second);
  return found;
}

void Mirror::observe(std::string prefix, Observer observer) {
  observers_.push_back(
      std::make_shared<std::pair<std::string, Observer>>(std::move(prefix), std::move(observer)));
}

void Mirror::on_snapshot(const Directory::Snapshot& snapshot,
                         const std::function<Nanoseconds(const caf::node_id&)>& grace) {
  const TimePoint now = Clock::now();
  if (std::exchange(incarnation_, snapshot.incarnation) != snapshot.incarnation) {
    if (snapshot.incarnation != 0)
      start_ = now - std::min<Nanoseconds>(snapshot.uptime, Directory::longest_lease);
    for (auto& [key, record] : records_) record.kept_until = now + grace(record.owner);
  }
  std::unordered_set<std::string_view> present;
  for (const Directory::Entry& entry : snapshot.entries) present.insert(entry.key);
  std::vector<std::string> gone;
  for (const auto& [key, record] : records_) {
    if (!record.kept_until && !present.contains(key)) gone.push_back(key);
  }
  for (const std::string& key : gone) on_remove(key);
  for (const Directory::Entry& entry : snapshot.entries) on_put(entry);
}

void Mirror::on_put(const Directory::Entry& entry) {
  revision_ = std::max(revision_, entry.created);
  auto record = read_record(entry);
  const auto known = records_.find(entry.key);
  if (record && known != records_.end() && known->second.owner == record->owner &&
      (known->second.kept_until || known->second.created == record->created)) {
    const Record before = std::exchange(known->second, *record);
    if (before.kept_until || before.value != record->value) report(&before, &*record);
    return;
  }
  on_remove(entry.key);
  if (!record) return;
  records_.emplace(entry.key, *record);
  report(nullptr, &*record);
}

void Mirror::on_remove(const std::string& key) {
  if (const auto removed = records_.extract(key)) report(&removed.mapped(), nullptr);
}

std::optional<TimePoint> Mirror::drop_kept(const std::function<bool(const Record&)>& is_due) {
  std::vector<std::string> due;
  std::optional<TimePoint> earliest;
  for (const auto& [key, record] : records_) {
    if (!record.kept_until) continue;
    if (is_due(record)) {
      due.push_back(key);
    } else {
      earliest = std::min(earliest.value_or(TimePoint::max()), *record.kept_until);
    }
  }
  for (const std::string& key : due) on_remove(key);
  return earliest;
}

void Mirror::clear() {
  records_.clear();
  observers_.clear();
}

// An observer may add another, which must not be told of a change that it has seen already.
void Mirror::report(const Record* before, const Record* now) {
  const std::string& key = (now != nullptr ? now : before)->key;
  const std::size_t count = observers_.size();
  for (std::size_t index = 0; index < std::min(count, observers_.size()); ++index) {
    if (const auto observer = observers_[index]; key.starts_with(observer->first))
      observer->second(before, now);
  }
}

}  // namespace ferry::detail
