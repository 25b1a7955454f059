#pragma once

#include "transports/verbs/device/completion_channel.hpp"
#include "transports/verbs/device/receive_pool.hpp"

namespace ferry::detail::verbs {

/// What each side tells the other of its queue pair. It goes on the wire.
struct PairTerms {
  PortAddress port;
  std::uint32_t number;
  std::uint32_t first_sequence;
  std::uint32_t largest_message;
  std::uint32_t reads_served;  ///< How many of the peer's reads and atomics may be under way.
};

/// A reliable connection with its completion queue. Once `pair` is destroyed, the adapter touches
/// no memory for it.
class QueuePair {
 public:
  /// `poller` is activated when the armed queue has a completion.
  static Result<QueuePair> create(const CompletionChannel& channel, ReceivePool& pool,
                                  const Port& port, Poller& poller);

  Result<void> connect(const PairTerms& peer, const Settings& settings);
  /// Ends its work. Its completions can still be polled.
  void stop() noexcept;

  [[nodiscard]] const Port& port() const noexcept { return port_; }
  [[nodiscard]] std::string describe() const;

  PairTerms terms{};
  std::uint32_t depth = 0;  ///< Of the send queue.
  std::uint32_t largest_inline = 0;
  Owned<ibv_cq, ibv_destroy_cq> completions;
  Owned<ibv_qp, ibv_destroy_qp> pair;

 private:
  Result<void> modify(ibv_qp_attr attributes, int mask, std::string_view action);

  const Domain* domain_ = nullptr;
  Port port_{};
};

}  // namespace ferry::detail::verbs
