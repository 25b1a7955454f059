#include "protocol/collective/survivors.hpp"

#include <utility>

namespace ferry::detail {

void Survivors::on_decision(int from, Decision decision, bool is_answer) {
  decided_.insert(from);
  if (is_answer && from == reported_to_) answer_ = decision;
  if (!latest_ || decision.decider > latest_->decider) latest_ = std::move(decision);
}

std::optional<Survivors::Decision> Survivors::advance(Peers& peers) {
  if (answer_) return answer_;
  const std::optional<int> parent = find_parent(peers);
  bool complete = has_heard_below(rank_, peers);
  for (int gone = 0; !parent && gone < rank_; ++gone) complete &= has_heard_below(gone, peers);
  if (!complete) return std::nullopt;
  if (!parent) return Decision{rank_, latest_ ? latest_->ranks : known_alive(peers)};
  awaited_ = *parent;
  if (std::exchange(reported_to_, parent) != parent) peers.send_report(*parent, known_alive(peers));
  return std::nullopt;
}

// It looks at every child even when one is missing, so that all their connections are made at once.
// NOLINTNEXTLINE(misc-no-recursion): no deeper than the tree.
bool Survivors::has_heard_below(int parent, Peers& peers) {
  bool complete = true;
  for (const int child : {2 * parent + 1, 2 * parent + 2}) {
    if (child <= rank_ || child >= size_ || reports_.contains(child)) continue;
    if (peers.is_gone(child)) {
      complete &= has_heard_below(child, peers);
      continue;
    }
    if (decided_.contains(child)) continue;
    awaited_ = child;
    complete = false;
  }
  return complete;
}

Survivors::Ranks Survivors::known_alive(const Peers& peers) const {
  std::set<int> alive{rank_};
  for (const auto& [from, ranks] : reports_) alive.insert(ranks.begin(), ranks.end());
  std::erase_if(alive, [&peers](int rank) { return peers.is_known_gone(rank); });
  return {alive.begin(), alive.end()};
}

std::optional<int> Survivors::find_parent(Peers& peers) const {
  for (int ancestor = rank_; ancestor > 0;) {
    ancestor = (ancestor - 1) / 2;
    if (!peers.is_gone(ancestor)) return ancestor;
  }
  for (int lower = 1; lower < rank_; ++lower) {
    if (!peers.is_gone(lower)) return lower;
  }
  return std::nullopt;
}

}  // namespace ferry::detail
