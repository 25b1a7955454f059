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
/// A rank that has the decision tells all that it is connected to, then or later. But each takes it
/// only from the rank that it has reported to. So if the deciding rank dies while it announces,
/// the next one cannot collect every report, and takes over the decision that some already have.
class Survivors {
 public:
  using Ranks = std::vector<int>;  ///< In ascending order.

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
  void on_decision(int from, Ranks survivors) { decisions_[from] = std::move(survivors); }

  /// Call it when this rank joins in, and again after each message and each loss of a peer, until
  /// it gives the survivors.
  std::optional<Ranks> advance(Peers& peers);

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
  std::map<int, Ranks> decisions_;
};

}  // namespace ferry::detail
