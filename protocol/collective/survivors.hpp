#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

namespace ferry::detail {

/// One rank's part in finding out which ranks of a group are left.
///
/// The ranks form a binary tree, in which rank r's parent is (r - 1) / 2. Each reports who is alive
/// in its subtree to its nearest live ancestor, or with none, to the lowest live rank. That rank
/// decides, and every rank passes the decision on to all that it is connected to. A rank that dies
/// meanwhile is passed over in the same way, and it may or may not be in the decision.
class Survivors {
 public:
  using Ranks = std::vector<int>;  ///< In ascending order.

  class Peers {
   public:
    /// Whether the rank's connection has failed or ended. If there is none, this starts making one.
    virtual bool is_gone(int rank) = 0;
    virtual void send_report(int rank, const Ranks& alive) = 0;
    /// Asks for a report from a rank that may not know that its parent is gone.
    virtual void send_query(int rank) = 0;

   protected:
    ~Peers() = default;
  };

  Survivors(int rank, int size) noexcept : rank_(rank), size_(size) {}

  void on_report(int from, Ranks alive) { reports_[from] = std::move(alive); }
  void on_query(int from) { askers_.insert(from); }

  /// Call it when this rank joins in, and again after each message and each loss of a peer. Gives
  /// the survivors if this is the rank that decides, and it has heard from all of them.
  std::optional<Ranks> advance(Peers& peers);

  /// A rank that the last `advance` was waiting for.
  [[nodiscard]] int awaited() const noexcept { return awaited_; }

 private:
  bool has_heard_below(int parent, Peers& peers);
  [[nodiscard]] Ranks known_alive() const;
  std::optional<int> find_parent(Peers& peers) const;

  int rank_;
  int size_;
  int awaited_ = 0;
  std::map<int, Ranks> reports_;
  std::set<int> askers_;
  std::set<int> asked_;
  std::set<int> told_;
};

}  // namespace ferry::detail
