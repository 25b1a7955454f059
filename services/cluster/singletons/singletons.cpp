#include "services/cluster/singletons/singletons.hpp"

#include <algorithm>

#include "core/diagnostics/text.hpp"
#include "services/cluster/membership/registration.hpp"
#include "services/cluster/singletons/host.hpp"
#include "services/cluster/state.hpp"
#include "services/remote/names.hpp"

namespace ferry::detail {

/// Takes back an offer that has failed or was cancelled.
class Singletons::Attempt : Immovable {
 public:
  Attempt(Singletons& all, const std::string& name) : all_(all), name_(name) {}
  ~Attempt() {
    if (has_succeeded) return;
    all_.hosts_.erase(name_);
    all_.cluster_.drop(all_.offer_key(name_)).detach();
  }

  bool has_succeeded = false;

 private:
  Singletons& all_;
  const std::string& name_;
};

void Singletons::start() {
  const auto on_lock = [this](const Record* before, const Record* now) {
    SingletonHost* host = find((now != nullptr ? now : before)->key, locks_prefix);
    if (host == nullptr) return;
    now != nullptr ? host->wake() : host->on_lock_removed(*before);
  };
  cluster_.mirror().observe(std::string(locks_prefix), on_lock);
}

void Singletons::end() {
  for (const auto& [name, host] : hosts_) host->end();
  cluster_.worker().drop_later(std::exchange(hosts_, {}));
  watchdog_.reset();
  host_stopped_.notify();
}

std::string Singletons::offer_key(const std::string& name) const {
  return offers_of(name) + to_string(cluster_.self().node);
}

SingletonHost* Singletons::find(const std::string& key, std::string_view prefix) const {
  const auto found =
      key.starts_with(prefix) ? hosts_.find(key.substr(prefix.size())) : hosts_.end();
  return found != hosts_.end() ? found->second.get() : nullptr;
}

Task<Result<void>> Singletons::offer(std::string name, StartSingleton start) {
  FERRY_CO_TRY(check_name(name));
  if (cluster_.is_leaving()) co_return cluster_.ended_error();
  if (hosts_.contains(name))
    co_return make_error(Errc::refused, "this member offers the singleton {} already",
                         in_quotes(name));
  const Record* published = cluster_.mirror().find(key_of(names_prefix, name));
  if (const auto other = published != nullptr ? read_name(published->value) : std::nullopt;
      other && other->fencing_number == 0) {
    co_return make_error(Errc::refused, "an actor that is no singleton is published as {}",
                         in_quotes(name));
  }
  const auto host = hosts_[name] =
      std::make_shared<SingletonHost>(cluster_.shared_from_this(), name, std::move(start));
  Attempt attempt(*this, name);
  const TimePoint deadline = Clock::now() + cluster_.options().timeout.get();
  auto holding = cluster_.registration().hold(offer_key(name), "");
  const auto held = co_await std::move(holding);
  if (cluster_.is_leaving()) co_return cluster_.ended_error();
  if (!held) co_return cluster_.registration().explain(held.error());
  FERRY_CO_TRY(co_await cluster_.until_mirrored(held->created, deadline));
  attempt.has_succeeded = true;
  spawn(cluster_.loop(), &SingletonHost::run, host).detach();
  co_return {};
}

Task<std::vector<std::string>> Singletons::withdraw() {
  std::vector<std::string> hosted;
  for (const auto& [name, host] : hosts_) {
    if (host->is_hosting()) hosted.push_back(name);
    cluster_.drop(offer_key(name)).detach();
    host->withdraw();
  }
  const auto is_hosting = [](const auto& entry) { return entry.second->is_hosting(); };
  while (std::ranges::any_of(hosts_, is_hosting))
    static_cast<void>(co_await host_stopped_.wait(cluster_.loop()));
  co_return hosted;
}

// The removal of this member's own offer comes behind every offer that was made before the leave.
bool Singletons::run_elsewhere(const std::vector<std::string>& names) const {
  return std::ranges::all_of(names, [this](const std::string& name) {
    const Record* published = cluster_.mirror().find(key_of(names_prefix, name));
    return (published != nullptr && published->owner != cluster_.self().node) ||
           cluster_.mirror().under(offers_of(name)).empty();
  });
}

void Singletons::on_registration(const std::string& key) {
  if (key.empty()) return wake_all();
  for (const std::string_view prefix : {locks_prefix, names_prefix}) {
    if (SingletonHost* host = find(key, prefix)) host->wake();
  }
}

void Singletons::wake_all() {
  for (const auto& [name, host] : hosts_) host->wake();
}

Result<void> Singletons::enforce(std::shared_ptr<Term> term) {
  if (!watchdog_) {
    FERRY_TRY(watchdog_, Watchdog::start());
  }
  watchdog_->add(std::move(term));
  return {};
}

}  // namespace ferry::detail
