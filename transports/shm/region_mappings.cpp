#include "transports/shm/region_mappings.hpp"

#include <algorithm>

#include "ferry/try.hpp"
#include "transports/region_sharing.hpp"

namespace ferry::detail::shm {
namespace {

constexpr std::size_t most_idle_mappings = 64;
constexpr std::chrono::seconds longest_idle_mapping{30};
constexpr std::chrono::milliseconds mapping_sweep_interval{500};

bool region_has_closed(const Mapping& mapping) noexcept {
  const auto bytes = mapping.bytes();
  return bytes.size() < sizeof(RegionControlBlock) ||
         reinterpret_cast<const RegionControlBlock*>(bytes.data())->closed.load() != 0;
}

}  // namespace

Result<std::shared_ptr<const Mapping>> RegionMappings::map(const FileId& file) {
  const Entries::key_type id(file.device, file.inode);
  if (auto kept = idle_.extract(id); kept && !region_has_closed(kept.mapped().mapping))
    in_use_.insert(std::move(kept));
  auto entry = in_use_.find(id);
  if (entry == in_use_.end()) {
    FERRY_TRY(Mapping mapping, open_file_of(peer_, file).and_then(Mapping::of));
    entry = in_use_.emplace(id, Entry{std::move(mapping)}).first;
  }
  ++entry->second.keys;
  const auto let_go = [self = shared_from_this(), entry](const Mapping*) { self->release(entry); };
  return std::shared_ptr<const Mapping>(&entry->second.mapping, let_go);
}

void RegionMappings::release(Entries::iterator entry) noexcept {
  if (--entry->second.keys > 0) return;
  auto unused = in_use_.extract(entry);
  if (!keeps_idle_ || region_has_closed(unused.mapped().mapping)) return;
  if (idle_.size() == most_idle_mappings) {
    idle_.erase(std::ranges::min_element(idle_, {},
                                         [](const auto& each) { return each.second.idle_since; }));
  }
  const TimePoint now = unused.mapped().idle_since = Clock::now();
  idle_.insert(std::move(unused));
  if (!running()) loop_.start(*this, now + mapping_sweep_interval);
}

void RegionMappings::expire() noexcept {
  const TimePoint now = Clock::now();
  std::erase_if(idle_, [now](const auto& each) {
    return now - each.second.idle_since >= longest_idle_mapping ||
           region_has_closed(each.second.mapping);
  });
  if (!idle_.empty()) loop_.start(*this, now + mapping_sweep_interval);
}

void RegionMappings::keep_none() noexcept {
  keeps_idle_ = false;
  idle_.clear();
  stop();
}

}  // namespace ferry::detail::shm
