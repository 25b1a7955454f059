#include "protocol/collective/survivors.hpp"

namespace ferry::detail {

std::optional<Survivors::Ranks> Survivors::advance(Peers& peers) {
  if (!has_heard_below(rank_, peers)) return std::nullopt;
  const std::optional<int> parent = find_parent(peers);
  if (parent) askers_.insert(*parent);
  for (const int asker : askers_) {
    if (told_.insert(asker).second) peers.send_report(asker, known_alive());
  }
  if (parent) {
    awaited_ = *parent;
    return std::nullopt;
  }
  bool complete = true;
  for (int gone = 0; gone < rank_; ++gone) complete &= has_heard_below(gone, peers);
  return complete ? std::optional(known_alive()) : std::nullopt;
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
    if (parent != rank_ && asked_.insert(child).second) peers.send_query(child);
    awaited_ = child;
    complete = false;
  }
  return complete;
}

Survivors::Ranks Survivors::known_alive() const {
  std::set<int> alive{rank_};
  for (const auto& [from, ranks] : reports_) alive.insert(ranks.begin(), ranks.end());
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
