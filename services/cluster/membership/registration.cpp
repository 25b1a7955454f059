#include "services/cluster/membership/registration.hpp"

#include "core/diagnostics/text.hpp"
#include "core/runtime/waits.hpp"
#include "services/cluster/records.hpp"
#include "services/cluster/state.hpp"

namespace ferry::detail {
namespace {

constexpr std::size_t most_registration_calls = 32;

/// A full directory, or another process with this member's name, can last for long.
constexpr std::chrono::milliseconds pause_after_refused_call{500};

}  // namespace

Registration::Registration(ClusterState& cluster)
    : cluster_(cluster),
      member_key_(key_of(members_prefix, cluster.self().name)),
      complete_key_(key_of(complete_prefix, to_string(cluster.self().node))),
      lease_(cluster) {}

void Registration::start(std::function<void(const std::string&)> on_change) {
  on_change_ = std::move(on_change);
  cluster_.mirror().observe(
      {}, [this](const Record* before, const Record* now) { on_mirrored(before, now); });
  lease_.start([this](bool is_new) { on_lease(is_new); },
               [this](const Error& error) { on_failure(error); });
}

Directory::LeaseId Registration::stop() {
  stopped_ = true;
  lease_.stop();
  for (auto& [key, holding] : holdings_) {
    finish_all<Record>(holding.holders, cluster_.ended_error());
    finish_all<void>(holding.droppers, cluster_.ended_error());
  }
  return lease_.id();
}

template <class T>
Future<T> Registration::wait_in(List<Pending<T>>& waiting) {
  auto* wait = new Pending<T>(cluster_.loop(), "the wait for the cluster's directory");
  waiting.push_back(*wait);
  return future_of(*wait).timeout(cluster_.options().timeout);
}

Future<Record> Registration::hold(const std::string& key, std::string_view value) {
  if (stopped_) return ready_future<Record>(cluster_.loop(), cluster_.ended_error());
  std::string stored = with_owner(cluster_.self().node, value);
  if (key.size() > Directory::most_key_bytes || stored.size() > Directory::most_value_bytes) {
    return ready_future<Record>(
        cluster_.loop(),
        make_error(Errc::invalid_argument, "{} takes {} bytes, and the directory allows {}",
                   in_quotes(key), stored.size(), Directory::most_value_bytes));
  }
  if (holdings_.size() >= most_keys && !holdings_.contains(key)) {
    return ready_future<Record>(
        cluster_.loop(),
        make_error(Errc::queue_full, "a member can have {} keys in the directory", most_keys));
  }
  Holding& holding = holdings_[key];
  holding.wanted = std::move(stored);
  auto held = wait_in(holding.holders);
  settle(key);
  return held;
}

Future<void> Registration::drop(const std::string& key) {
  const auto found = holdings_.find(key);
  if (stopped_ || found == holdings_.end()) return ready_future<void>(cluster_.loop());
  Holding& holding = found->second;
  holding.wanted.reset();
  holding.is_obsolete = true;
  holding.was_registered = false;
  finish_all<Record>(holding.holders, Error(Errc::cancelled, "it was withdrawn meanwhile"));
  auto dropped = wait_in(holding.droppers);
  settle(key);
  if (!holds(complete_key_)) hold(complete_key_, "").detach();
  return dropped;
}

bool Registration::holds(const std::string& key) const {
  const auto found = holdings_.find(key);
  return found != holdings_.end() && found->second.wanted;
}

BootClock::Time Registration::safe_until(const std::string& key) const {
  const auto found = holdings_.find(key);
  return found != holdings_.end() && is_registered(found->second) ? lease_.safe_until()
                                                                  : BootClock::Time();
}

Error Registration::explain(const Error& error) const {
  if (error.code() != Errc::timed_out || !last_failure_) return error;
  return make_error(Errc::timed_out, "{}: {}", error.message(), last_failure_->message());
}

bool Registration::is_registered(const Holding& holding) const noexcept {
  return !holding.is_obsolete && lease_.id() != 0 && holding.stored.lease == lease_.id();
}

// Answers the waits if the directory has the key as it is wanted, and otherwise schedules a call.
void Registration::settle(const std::string& key) {
  const auto found = holdings_.find(key);
  Holding& holding = found->second;
  if (holding.is_scheduled) return;
  if (!holding.wanted && !holding.is_obsolete) {
    holdings_.erase(found);
  } else if (is_registered(holding) && holding.wanted == holding.stored.value) {
    holding.was_registered = true;
    finish_all<Record>(holding.holders, read_record(holding.stored).value_or(Record()));
  } else {
    schedule(key, holding);
  }
  start_calls();
}

void Registration::schedule(const std::string& key, Holding& holding) {
  if (std::exchange(holding.is_scheduled, true)) return;
  key == member_key_ ? due_.push_front(key) : due_.push_back(key);
}

void Registration::start_calls() {
  const auto own = holdings_.find(member_key_);
  const bool is_member = own != holdings_.end() && is_registered(own->second);
  while (!stopped_ && lease_.id() != 0 && !due_.empty() &&
         (due_.front() == member_key_ || (is_member && calls_ < most_registration_calls))) {
    if (due_.front() == complete_key_) {
      if (due_.size() == 1 && calls_ > 0) break;
      std::swap(due_.front(), due_.back());
    }
    ++calls_;
    spawn(cluster_.loop(), &Registration::reconcile, cluster_.share(this), std::move(due_.front()))
        .detach();
    due_.pop_front();
  }
}

// Makes one call. A holding is never erased while it is scheduled.
Task<void> Registration::reconcile(std::string key) {
  if (stopped_) co_return;
  const auto directory = cluster_.directory();
  Holding& holding = holdings_.at(key);
  auto call = holding.is_obsolete      ? remove(*directory, key, holding)
              : is_registered(holding) ? update(*directory, key, holding)
                                       : create(*directory, key, holding);
  const Result<void> outcome = co_await std::move(call);
  if (stopped_) co_return;
  if (!outcome) {
    if (outcome.error().code() == Errc::not_found) lease_.renew_now();
    last_failure_ = outcome.error();
    // A directory that is full refuses.
    if (is_permanent_failure(outcome.error()) || outcome == Errc::refused)
      finish_all<Record>(holding.holders, outcome.error());
    const auto pause = outcome == Errc::refused ? pause_after_refused_call : directory_retry_pause;
    static_cast<void>(co_await sleep_until(cluster_.loop(), Clock::now() + pause));
    if (stopped_) co_return;
  }
  --calls_;
  holding.is_scheduled = false;
  settle(key);
  on_change_(key);
}

Task<Result<void>> Registration::create(Directory& directory, const std::string& key,
                                        Holding& holding) {
  const Directory::LeaseId lease = lease_.id();
  if (lease == 0 || !holding.wanted) co_return {};
  holding.is_uncertain = true;
  auto creating = directory.create(key, *holding.wanted, lease);
  FERRY_CO_TRY(const Directory::Entry entry, co_await std::move(creating));
  holding.is_uncertain = false;
  if (entry.lease == lease || entry.lease == lease_.id()) {
    holding.stored = entry;
    co_return {};
  }
  holding.stored = {};
  const Record other = read_record(entry).value_or(Record());
  // An earlier membership of this context, which could not sign off, has left the key behind.
  if (other.owner == cluster_.self().node) co_return co_await directory.revoke(entry.lease);
  co_return on_taken(key, holding, other);
}

Result<void> Registration::on_taken(const std::string& key, Holding& holding, const Record& other) {
  if (holding.is_obsolete) return {};
  if (key == member_key_ && holding.was_registered) {
    const Error error = make_error(Errc::refused, "another process has joined as {}",
                                   in_quotes(cluster_.self().name));
    if (!std::exchange(has_warned_of_name_, true))
      cluster_.loop().log().warn("this member cannot register again yet: {}", error.message());
    return error;
  }
  holding.wanted.reset();
  finish_all<Record>(holding.holders, other);
  return {};
}

Task<Result<void>> Registration::update(Directory& directory, const std::string& key,
                                        Holding& holding) {
  std::string value = holding.wanted.value_or("");
  holding.stored.value.clear();
  auto updating = directory.update(key, holding.stored.created, value);
  FERRY_CO_TRY(const bool exists, co_await std::move(updating));
  holding.stored.value = std::move(value);
  if (!exists) holding.stored = {};
  co_return {};
}

Task<Result<void>> Registration::remove(Directory& directory, const std::string& key,
                                        Holding& holding) {
  if (holding.is_uncertain) {
    const auto entry = co_await directory.get(key);
    if (!entry && entry.error().code() != Errc::not_found) co_return entry.error();
    if (entry && entry->lease == lease_.id()) holding.stored = *entry;
    holding.is_uncertain = false;
  }
  if (holding.stored.created != 0)
    FERRY_CO_TRY(co_await directory.remove(key, holding.stored.created));
  holding.stored = {};
  holding.is_obsolete = false;
  finish_all<void>(holding.droppers, {});
  co_return {};
}

void Registration::on_lease(bool is_new) {
  last_failure_.reset();
  if (is_new) {
    // Every key is due before any call starts, so that the last one really is the last.
    for (auto& [key, holding] : holdings_) schedule(key, holding);
    start_calls();
  }
  on_change_({});
}

void Registration::on_failure(const Error& error) {
  const auto own = holdings_.find(member_key_);
  if (own != holdings_.end() && is_permanent_failure(error))
    finish_all<Record>(own->second.holders, error);
  if (!std::exchange(last_failure_, error))
    cluster_.loop().log().info("the cluster's directory is away: {}", error.message());
}

void Registration::on_mirrored(const Record* before, const Record* now) {
  if (stopped_) return;
  if (now != nullptr) {
    // A `create` that was given up has taken effect after all. Or the key was removed just now, and
    // then this removes nothing.
    if (now->lease != lease_.id() || holdings_.contains(now->key)) return;
    Holding& stray = holdings_[now->key];
    stray.stored.created = now->created;
    stray.is_obsolete = true;
    return settle(now->key);
  }
  const auto found = holdings_.find(before->key);
  if (found == holdings_.end() || found->second.stored.created != before->created) return;
  found->second.stored = {};
  lease_.renew_now();
  settle(before->key);
}

}  // namespace ferry::detail
