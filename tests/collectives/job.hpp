#pragma once

#include <map>

#include "tests/support/collectives.hpp"

namespace ferry::testing {

/// A group whose ranks are processes that do what the test tells them. They check their own results
/// and memory. Ranks are always those of the present group, which `shrink` replaces.
class Job {
 public:
  explicit Job(int size, const Options& options = {});

  /// The ranks that are still there, without `except`.
  [[nodiscard]] std::vector<int> ranks(std::optional<int> except = {}) const;

  /// Returns when all of `ranks` have made the call.
  void start(const std::vector<int>& ranks, const Trial& trial) const;

  /// How the rank's oldest unfinished call ends.
  Result<void> finish(int rank) const;

  /// The trial must succeed on all ranks.
  void run(const Trial& trial) const;

  void kill(int rank);

  /// All ranks make the call, and `rank` is killed once it has received some of the data.
  void kill_midway(int rank, const Trial& trial);

  /// The rank closes its group, and its process exits.
  void leave(int rank);

  /// Returns when all of `ranks` have called `shrink`.
  void start_shrink(const std::vector<int>& ranks) const;

  /// All ranks that are left call it, if they have not yet. They must get a group of just those, in
  /// the same order.
  void shrink();

 private:
  [[nodiscard]] const Endpoint& line_to(int rank) const;
  Process& take_process(int rank);

  Pair pair_;
  /// For each rank that is still there, its place among the pair's processes and endpoints.
  std::map<int, std::size_t> places_;
};

}  // namespace ferry::testing
