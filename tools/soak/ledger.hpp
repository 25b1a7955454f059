#pragma once

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <ferry/memory_types.hpp>
#include <string_view>
#include <system_error>

#include "tools/soak/cluster/books.hpp"

namespace ferry::soak {

/// The kinds of traffic that share each connection. Those before `calls` can be slow or stopped.
enum class Flow : std::uint8_t {
  first_channel,
  second_channel,
  third_channel,
  active_messages,
  stream,
  pinned_actor,
  scheduled_actor,
  calls,
  call_streams,
  actor_requests,
  memory,
  collectives,
  none,
};

inline constexpr std::size_t flow_count = static_cast<std::size_t>(Flow::none);
inline constexpr std::array<std::string_view, flow_count> flow_names{
    "first channel",  "second channel", "third channel",   "active messages",
    "stream",         "pinned actor",   "scheduled actor", "calls",
    "calls' streams", "actor requests", "remote memory",   "collectives"};

inline constexpr std::uint32_t most_messages = 256;

/// One bit for each message of a flow.
class Bitmap {
 public:
  /// False if it was set already.
  bool set(std::size_t number) {
    const std::uint64_t bit = std::uint64_t{1} << number % 64;
    return (words_.at(number / 64).fetch_or(bit) & bit) == 0;
  }
  [[nodiscard]] bool has(std::size_t number) const {
    return (words_.at(number / 64) >> number % 64 & 1) != 0;
  }

 private:
  std::array<std::atomic<std::uint64_t>, most_messages / 64> words_;
};

/// What became of one flow's messages.
struct Account {
  // By the sender.
  std::atomic<std::uint32_t> planned;
  std::atomic<std::uint32_t> sent;
  std::atomic<std::uint32_t> confirmed;  ///< So many were before a flush or close that succeeded.
  // By the receiver.
  std::atomic<std::uint32_t> next;  ///< One more than the number of the last that it got.
  Bitmap delivered;
};

/// One connection.
struct Entry {
  [[nodiscard]] Account& of(Flow flow) { return accounts.at(static_cast<std::size_t>(flow)); }

  // By the sender.
  std::atomic<Flow> slow;
  std::atomic<Flow> stopped;
  std::atomic<bool> resumed;  ///< The consumer of the stopped flow may begin.
  std::atomic<bool> told_of_failure;
  // By the receiver.
  std::atomic<std::uint32_t> receiver;  ///< Its life, once it is ready for every flow.
  RegionKey key;                        ///< Set before `receiver`.
  std::atomic<std::uint64_t> bytes_consumed;
  std::atomic<bool> drained;  ///< It has taken all that had arrived when the connection ended.

  std::array<Account, flow_count> accounts;
};

/// What a node can find wrong by itself.
enum class Fault : std::uint8_t { duplicated, corrupt, stalled, over_budget, failed_while_open };
inline constexpr std::array<std::string_view, 5> fault_names{
    "duplicated", "corrupt or out of order", "stalled", "over budget", "failed while connected"};

/// The books of a soak, in a file that all its processes map, so that they outlive any of them.
struct Ledger {
  static Ledger& in(int file) {
    void* memory = ::mmap(nullptr, sizeof(Ledger), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED)
      throw std::system_error(errno, std::generic_category(), "cannot map the ledger");
    return *static_cast<Ledger*>(memory);
  }

  /// Counts it, and prints the first few.
  void report(Fault fault, std::uint32_t entry, std::string_view details);

  std::atomic<bool> stop_sending;
  std::atomic<bool> stop_serving;
  std::array<std::atomic<std::uint64_t>, fault_names.size()> faults;
  std::atomic<std::uint64_t> budget_checks;
  ClusterBooks cluster;
  std::atomic<std::uint32_t> used;
  /// Only the pages that are used take memory.
  std::array<Entry, 1 << 22> entries;
};

}  // namespace ferry::soak
