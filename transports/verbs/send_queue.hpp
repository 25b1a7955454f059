#pragma once

#include "transports/verbs/queue_pair.hpp"

namespace ferry::detail::verbs {

/// A queue pair's work requests, and the registered ring that small ones take their bytes from.
/// They are posted in batches, and only some ask for a completion, which stands for those before
/// it.
class SendQueue {
 public:
  static constexpr std::size_t ring_size = std::size_t{256} << 10;

  SendQueue(const QueuePair& pair, OwnMemory ring);

  /// Whether a request can be added, and the bytes of the ring that it may use: at least a slot's.
  [[nodiscard]] bool has_room() const noexcept;
  [[nodiscard]] std::span<std::byte> room() noexcept;

  /// A request on the first `size` bytes of `room()`. On completion they are copied to `answer`, if
  /// any.
  ibv_send_wr& add_from_ring(ibv_wr_opcode opcode, std::size_t size,
                             std::byte* answer = nullptr) noexcept;
  ibv_send_wr& add(ibv_wr_opcode opcode, Part memory, std::uint32_t key) noexcept;

  /// Has the last request of the batch report its completion.
  void want_completion() noexcept { wants_completion_ = true; }
  /// The same for the request that was added last, whatever follows it.
  void signal_last() noexcept;
  /// Returns an error number.
  int post(ibv_qp& pair) noexcept;
  void on_completion(std::uint64_t id) noexcept;

  /// The ids of receives are even.
  static bool is_own(std::uint64_t id) noexcept { return (id & 1) != 0; }

  [[nodiscard]] std::uint64_t added() const noexcept { return added_; }
  [[nodiscard]] std::uint64_t completed() const noexcept { return completed_; }
  [[nodiscard]] bool all_will_complete() const noexcept { return signalled_ == added_; }

 private:
  struct Entry {
    ibv_send_wr request;
    ibv_sge place;
    std::uint64_t ring_end;
    std::byte* answer;
  };

  [[nodiscard]] Entry& entry(std::uint64_t number) noexcept {
    return entries_[number & (entries_.size() - 1)];
  }
  [[nodiscard]] std::uint64_t next_start() const noexcept;

  OwnMemory ring_;
  std::uint32_t largest_inline_;
  std::vector<Entry> entries_;
  std::uint64_t added_ = 0;
  std::uint64_t posted_ = 0;
  std::uint64_t signalled_ = 0;
  std::uint64_t completed_ = 0;
  std::uint64_t ring_used_ = 0;
  std::uint64_t ring_signalled_ = 0;
  std::uint64_t ring_freed_ = 0;
  bool wants_completion_ = false;
};

}  // namespace ferry::detail::verbs
