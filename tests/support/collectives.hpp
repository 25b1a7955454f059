#pragma once

#include "tests/support/pair.hpp"

// Runs any collective on generated data, and checks it against a result that is computed here.

namespace ferry::testing {

enum class Collective : std::uint8_t {
  barrier,
  broadcast,
  all_reduce,
  reduce,
  reduce_scatter,
  all_gather,
  gather,
  scatter,
  all_to_all,
};

/// Sizes that take each kind of algorithm, for 2 to 9 ranks.
inline constexpr std::size_t small_size = 100;
inline constexpr std::size_t medium_size = 12 * kib;
inline constexpr std::size_t large_size = 600 * kib;

/// One collective, as every rank calls it.
struct Trial {
  Collective collective = Collective::all_reduce;
  /// Of all parts together, or for `all_to_all` of one rank's. It is rounded down to whole elements
  /// in each part, but not to none.
  std::size_t bytes = small_size;
  int root = 0;  ///< Modulo the group's size.
  std::uint32_t seed = 0;
  bool as_buffer = false;      ///< Otherwise the data are tensors of `uint32`.
  bool empty_targets = false;  ///< Ranks that only receive pass `Buffer()` or `Tensor()`.
};

std::string to_string(const Trial& trial);
bool reduces(Collective collective);

/// Every collective in every form, with varying roots.
std::vector<Trial> every_trial(std::size_t bytes);

/// How a collective ended, with the memory of its result or its error. Buffers become `uint8`.
struct Returned {
  Result<void> status;
  std::vector<Tensor> memory;
};

/// One rank's call of a collective.
class RankCall {
 public:
  RankCall(const Group& group, const Trial& trial, Device device = {});

  /// Waits, and checks the result or else that the memory has come back.
  Result<void> finish() { return check(ok(future.wait())); }
  Result<void> check(const Returned& returned) const;

  /// The host memory that the collective works on.
  [[nodiscard]] std::span<const std::byte> memory() const { return given_.front(); }

  Future<Returned> future;

 private:
  /// True also where the result may be in new memory.
  [[nodiscard]] bool is_in_place(const Tensor& result) const;

  Trial trial_;
  int rank_;
  int size_;
  Device device_;
  std::vector<std::span<const std::byte>> given_;
};

/// The trial on each of `groups`.
std::vector<RankCall> start_all(std::span<const Group> groups, const Trial& trial);
void finish_all(std::vector<RankCall> calls);

inline void run_trial(std::span<const Group> groups, const Trial& trial) {
  finish_all(start_all(groups, trial));
}

/// A collective of each size succeeds.
void check_usable(std::span<const Group> groups);

/// Has every one of `groups` call `shrink`.
std::vector<Group> shrink_all(std::span<const Group> groups);

/// Options for many ranks on few cores, followed by `more`.
Options frugal(const Options& more = {});

/// Runs the rest of the test on shared memory and on TCP.
Options shm_and_tcp();

/// Every rank of a group, in this process.
struct Ranks {
  enum class Workers : std::uint8_t { threaded, local };

  explicit Ranks(int size, const Options& options = {}, Workers workers = Workers::threaded,
                 const GroupOptions& group_options = {});

  const Group& operator[](int rank) const { return groups.at(static_cast<std::size_t>(rank)); }

  Context context;
  std::vector<Group> groups;
};

}  // namespace ferry::testing
