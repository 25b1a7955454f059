#include "services/cluster/membership/members.hpp"

#include "core/diagnostics/text.hpp"
#include "services/cluster/membership/event_queue.hpp"
#include "services/cluster/names/publications.hpp"
#include "services/cluster/state.hpp"
#include "services/remote/node.hpp"

namespace ferry::detail {

void Members::start() {
  cluster_.mirror().observe(
      std::string(members_prefix),
      [this](const Record* before, const Record* now) { on_mirrored(before, now); });
  cluster_.node().observe_losses([loop = Ref<Loop>(cluster_.loop()),
                                  weak = std::weak_ptr(cluster_.share(this))](caf::node_id node) {
    loop->post([weak, node = std::move(node)] {
      if (const auto self = weak.lock()) self->suspect(node);
    });
  });
}

void Members::end() {
  if (const auto self = find(cluster_.self().node)) remove(self, MemberEvent::Kind::left);
  by_node_.clear();
  std::unique_lock lock(mutex_);
  ended_ = true;
  const auto members = std::exchange(by_name_, {});
  const auto queues = std::exchange(queues_, {});
  lock.unlock();
  for (const auto& [name, member] : members) {
    member->has_gone = true;
    member->gone.notify();
    member->finish_checks(Liveness::unknown);
  }
  for (const auto& each : queues) {
    if (const auto queue = each.lock()) queue->close(cluster_.ended_error());
  }
}

std::vector<MemberInfo> Members::list() const {
  const std::lock_guard lock(mutex_);
  return list_locked();
}

std::vector<MemberInfo> Members::list_locked() const {
  std::vector<MemberInfo> members;
  members.reserve(by_name_.size());
  for (const auto& [name, member] : by_name_) members.push_back(member->info);
  return members;
}

std::shared_ptr<EventQueue> Members::subscribe() {
  std::unique_lock lock(mutex_);
  auto queue = std::make_shared<EventQueue>(cluster_.worker().shared_from_this(), list_locked());
  if (ended_) {
    lock.unlock();
    cluster_.loop().submit([queue, why = cluster_.ended_error()] { queue->close(why); });
    return queue;
  }
  if (queues_.size() == queues_.capacity())
    std::erase_if(queues_, [](const auto& each) { return each.expired(); });
  queues_.push_back(queue);
  return queue;
}

std::shared_ptr<KnownMember> Members::find(const caf::node_id& node) const {
  const auto found = by_node_.find(node);
  return found != by_node_.end() ? found->second : nullptr;
}

void Members::on_mirrored(const Record* before, const Record* now) {
  const auto record = now != nullptr ? read_member(now->value) : std::nullopt;
  const auto known =
      by_name_.find((now != nullptr ? now : before)->key.substr(members_prefix.size()));
  if (known == by_name_.end()) {
    if (record && !record->has_left) add(*now, *record);
    return;
  }
  const auto member = known->second;
  if (!record) return remove(member, MemberEvent::Kind::lost);
  if (record->has_left) return remove(member, MemberEvent::Kind::left);
  member->lease = now->lease;
}

void Members::add(const Record& key, const MemberRecord& record) {
  const auto member = std::make_shared<KnownMember>();
  member->info = {key.key.substr(members_prefix.size()), record.labels, key.owner};
  member->record = record;
  member->lease = key.lease;
  by_node_[key.owner] = member;
  if (const auto address = WorkerAddress::from_bytes(record.address);
      address && key.owner != cluster_.self().node)
    cluster_.node().set_address(key.owner, *address, cluster_.worker());
  std::unique_lock lock(mutex_);
  by_name_.emplace(member->info.name, member);
  announce(std::move(lock), {MemberEvent::Kind::joined, member->info});
}

void Members::remove(const std::shared_ptr<KnownMember>& member, MemberEvent::Kind kind) {
  const MemberInfo& info = member->info;
  // Its context may have joined again under another name.
  const bool is_latest = find(info.node) == member;
  if (is_latest) by_node_.erase(info.node);
  member->has_gone = true;
  member->gone.notify();
  member->finish_checks(Liveness::dead);
  std::unique_lock lock(mutex_);
  by_name_.erase(info.name);
  announce(std::move(lock), {kind, info});
  if (!is_latest || info.node == cluster_.self().node) return;
  if (kind == MemberEvent::Kind::left) {
    cluster_.publications().on_member_left(info);
    return cluster_.node().forget_address(info.node);
  }
  cluster_.node().disconnect(
      info.node, make_error(Errc::peer_lost, "the member {} was lost", in_quotes(info.name)));
}

// `lock` has been held since the list changed, so a new queue has the change once: in the list that
// it starts with, or as this event.
void Members::announce(std::unique_lock<std::mutex> lock, const MemberEvent& event) {
  const auto queues = queues_;
  lock.unlock();
  cluster_.loop().log().info("member {}: {}", in_quotes(event.member.name), to_string(event.kind));
  for (const auto& each : queues) {
    const auto queue = each.lock();
    if (!queue) continue;
    queue->is_full(by_name_.size()) ? queue->overflow(list()) : queue->push(event);
  }
}

Future<Liveness> Members::check(const caf::node_id& node) {
  const auto member = find(node);
  if (!member || node == cluster_.self().node)
    return ready_future<Liveness>(cluster_.loop(), member ? Liveness::alive : Liveness::unknown);
  auto* wait = new Pending<Liveness>(cluster_.loop(), "the probe of a member");
  Future<Liveness> liveness = future_of(*wait);
  member->later_checks.push_back(*wait);
  request_probe(member);
  return liveness;
}

void Members::suspect(const caf::node_id& node) {
  if (const auto member = find(node); member && node != cluster_.self().node) request_probe(member);
}

void Members::request_probe(const std::shared_ptr<KnownMember>& member) {
  member->needs_probe = true;
  if (!std::exchange(member->is_being_probed, true))
    spawn(cluster_.loop(), &Members::run_probes, cluster_.share(this), member).detach();
}

Task<void> Members::run_probes(std::shared_ptr<KnownMember> member) {
  while (std::exchange(member->needs_probe, false) && !member->has_gone) {
    member->checks.append(member->later_checks);
    member->suspected_until = Clock::now() + member->record.lease;
    const Liveness liveness = co_await probe_member(cluster_.worker(), member->record);
    if (liveness == Liveness::alive) member->suspected_until = {};
    if (liveness == Liveness::dead && !member->has_gone) co_await revoke_lease(*member);
    finish_all<Liveness>(member->checks, liveness);
  }
  member->is_being_probed = false;
}

// It tries for as long as the member is listed, but nobody waits beyond the first attempt.
Task<void> Members::revoke_lease(KnownMember& dead) {
  const auto directory = cluster_.directory();
  dead.was_found_dead = true;
  cluster_.drop_kept_keys(dead.info.node);
  while (!dead.has_gone) {
    if (co_await directory->revoke(dead.lease)) break;
    dead.finish_checks(Liveness::unknown);
    const TimePoint again = Clock::now() + std::chrono::milliseconds(100);
    if (!dead.has_gone) static_cast<void>(co_await dead.gone.wait(cluster_.loop(), again));
  }
}

}  // namespace ferry::detail
