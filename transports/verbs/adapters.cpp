#include "transports/verbs/adapters.hpp"

namespace ferry::detail::verbs {
namespace {

constexpr std::chrono::seconds unreachable_for{30};
constexpr std::size_t most_unreachable = 4096;

}  // namespace

Result<std::shared_ptr<Adapter>> Adapters::open(const std::string& device) {
  if (stopped_) return *stopped_;
  if (failed_.erase(device) > 0) open_.erase(device);
  if (const auto known = open_.find(device); known != open_.end()) return known->second;
  FERRY_TRY(const auto adapter, Adapter::open(loop_, device, settings));
  adapter->on_failure = [this, device](const Error& cause) {
    failed_.insert(device);
    if (open_count() == 0) on_all_failed_(cause);
  };
  return open_[device] = adapter;
}

Result<std::unique_ptr<PairLink>> Adapters::make_link(const Port& port) {
  auto link = open(port.device).and_then([&](const auto& adapter) {
    return query_port(*adapter->domain->device, port.number, settings)
        .and_then([&](const Port& now) { return PairLink::create(adapter, now); });
  });
  if (!link) ports.forget();
  return link;
}

void Adapters::stop(const Error& reason) noexcept {
  stopped_ = reason;
  for (const auto& [name, adapter] : std::exchange(open_, {})) adapter->on_failure = {};
  failed_.clear();
  unreachable_.clear();
  ports.forget();
}

void Adapters::note_unreachable(const Port& own, const PortAddress& peer, const Error& cause) {
  const TimePoint now = Clock::now();
  std::erase_if(unreachable_, [now](const auto& entry) { return entry.second.second <= now; });
  if (unreachable_.size() < most_unreachable)
    unreachable_.try_emplace({own.name(), peer}, cause, now + unreachable_for);
}

Result<void> Adapters::check_not_unreachable(const Port& own, const PortAddress& peer) {
  const auto found = unreachable_.find({own.name(), peer});
  if (found == unreachable_.end() || found->second.second <= Clock::now()) return {};
  return found->second.first.within("a try in the last 30 s failed");
}

}  // namespace ferry::detail::verbs
