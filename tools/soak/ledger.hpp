#pragma once

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <system_error>

namespace ferry::soak {

inline constexpr std::size_t most_messages = 1024;

/// One bit for each message of a connection.
class Marks {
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

/// What became of one connection's messages.
struct Entry {
  // By the sender.
  std::atomic<std::uint32_t> sent;
  std::atomic<std::uint32_t> confirmed;  ///< So many were before a flush or close that succeeded.
  std::atomic<bool> told_of_failure;
  // By the receiver.
  std::atomic<bool> drained;  ///< It has taken all that had arrived when the connection ended.
  std::atomic<std::uint32_t> receiver;  ///< Its life, from when it accepted.
  Marks delivered;
};

/// The books of a soak, in a file that all its processes map, so that they outlive any of them.
struct Ledger {
  static Ledger& in(int file) {
    void* memory = ::mmap(nullptr, sizeof(Ledger), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED)
      throw std::system_error(errno, std::generic_category(), "cannot map the ledger");
    return *static_cast<Ledger*>(memory);
  }

  std::atomic<bool> stop_sending;
  std::atomic<bool> stop_serving;
  std::atomic<std::uint64_t> duplicated;
  std::atomic<std::uint64_t> corrupt;
  std::atomic<std::uint32_t> used;
  /// Only the pages that are used take memory.
  std::array<Entry, 1 << 24> entries;
};

}  // namespace ferry::soak
