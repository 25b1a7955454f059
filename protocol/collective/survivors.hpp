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
/// decides. A rank that dies meanwhile is passed over in the same way, and it may or may not be in
/// the decision.
///
/// A rank that has the decision tells all that it is connected to, then or later, and tells a rank
/// again when that reports to it. Each takes it only as the answer to its own report. So if the
/// deciding rank dies while it announces, the next one hears a decision in place of some report,
/// and takes over the latest that it has heard of, as a proposer does in Paxos.
class Survivors {
 public:
  using Ranks = std::vector<int>;  ///< In ascending order.

  struct Decision {
    int decider = 0;  ///< A later one has a higher rank.
    Ranks ranks;
  };

  class Peers {
   public:
    /// Whether the rank is known to be lost. If it is not connected, this starts connecting. Once
    /// the answer has been yes it stays so, and nothing more is heard from that rank.
    virtual bool is_gone(int rank) = 0;
    /// The same as far as it is known, with no connecting.
    [[nodiscard]] virtual bool is_known_gone(int rank) const = 0;
    virtual void send_report(int rank, const Ranks& alive) = 0;

   protected:
    ~Peers() = default;
  };

  Survivors(int rank, int size) noexcept : rank_(rank), size_(size) {}

  void on_report(int from, Ranks alive) { reports_[from] = std::move(alive); }
  [[nodiscard]] bool has_report_from(int rank) const { return reports_.contains(rank); }

  /// `is_answer` if the sender has this rank's report.
  void on_decision(int from, Decision decision, bool is_answer);

  /// Call it when this rank joins in, and again after each message and each loss of a peer, until
  /// it gives the survivors.
  std::optional<Decision> advance(Peers& peers);

  /// A rank that the last `advance` was waiting for.
  [[nodiscard]] int awaited() const noexcept { return awaited_; }

 private:
  bool has_heard_below(int parent, Peers& peers);
  [[nodiscard]] Ranks known_alive(const Peers& peers) const;
  std::optional<int> find_parent(Peers& peers) const;

  int rank_;
  int size_;
  int awaited_ = 0;
  std::optional<int> reported_to_;
  std::map<int, Ranks> reports_;
  std::set<int> decided_;  ///< The ranks that have told this one a decision.
  std::optional<Decision> latest_;
  std::optional<Decision> answer_;
};

}  // namespace ferry::detail
