#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "ferry/ferry.hpp"

// For the tests of programs that use Ferry. It needs no particular test framework.

namespace ferry::testing {

/// Several nodes in this process, each a context with one worker, and ways to inject faults between
/// them. Nodes are numbered from 0, and any other number aborts. The calls block, so make them from
/// one thread, which is not a worker's.
///
/// A fault affects every connection of a node's context and every worker that has its own thread,
/// however they were made. Actors on CAF's scheduler go on running, cut off from the other nodes.
class Cluster {
 public:
  using MakeContext = std::function<Result<Context>(const Config&)>;

  /// Unless `config` says otherwise, nodes use `tcp`, and have a `heartbeat_timeout` of 1 s.
  /// `make_context` is for a node that needs `create_context`.
  static Result<Cluster> create(std::size_t size, const Config& config = {},
                                MakeContext make_context = Context::create);

  Cluster(Cluster&& other) noexcept;
  Cluster& operator=(Cluster&& other) noexcept;
  /// Thaws and heals all, and shuts every node down.
  ~Cluster();

  [[nodiscard]] std::size_t size() const noexcept;
  /// After a `restart`, these give the node's new context and worker.
  [[nodiscard]] const Context& context(std::size_t node) const noexcept;
  [[nodiscard]] const Worker& worker(std::size_t node) const noexcept;

  /// A new connection: the end at `from`, and the end at `to`.
  Result<std::pair<Endpoint, Endpoint>> connect(std::size_t from, std::size_t to) const;

  /// The ends at `from` of its open connections to `to`, including those that Ferry has dialled or
  /// accepted by itself. Those of one worker come oldest first. It is `refused` if `from` is
  /// frozen.
  Result<std::vector<Endpoint>> connections(std::size_t from, std::size_t to) const;

  /// Ends a node as a crash would: its peers get `peer_lost`, and new connections are `refused`.
  void kill(std::size_t node);
  /// Kills it, and gives its number to a new context and worker.
  Result<void> restart(std::size_t node);

  /// Stops a node's workers and heartbeats, so that its peers lose it after their timeout. None of
  /// its own operations ends until it is thawed, not even by a timeout.
  void freeze(std::size_t node);
  void thaw(std::size_t node);

  /// Holds up everything between two nodes, new connections too, while both go on running.
  void partition(std::size_t one, std::size_t other);
  /// Like `partition`, but only for what `from` sends to `to`.
  void cut(std::size_t from, std::size_t to);
  /// Undoes partitions and cuts, in both directions.
  void heal(std::size_t one, std::size_t other);

  /// Makes everything that `from` sends to `to` take `time` longer, on new connections too. Zero
  /// removes the delay. It is `unsupported` if the nodes may use another transport than `tcp`.
  Result<void> delay(std::size_t from, std::size_t to, Duration time);

  /// Loses one connection in silence, given either of its ends: nothing more passes, not even a
  /// close or an abort, and each side notices by its own timeout. Other connections go on. It is
  /// `unsupported` on another transport than `tcp`, and `refused` if that end's node is frozen.
  Result<void> drop(const Endpoint& end);

 private:
  struct State;
  explicit Cluster(std::unique_ptr<State> state) noexcept;

  std::unique_ptr<State> state_;
};

}  // namespace ferry::testing

#ifdef DOCTEST_LIBRARY_INCLUDED
namespace ferry {

/// doctest prints an enum as a number, unless it finds this. So include doctest first.
// NOLINTNEXTLINE(readability-identifier-naming)
inline doctest::String toString(Errc code) { return std::string(to_string(code)).c_str(); }

}  // namespace ferry
#endif
