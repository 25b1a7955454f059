#pragma once

#include <unordered_map>

#include "transports/frame_kinds.hpp"

namespace ferry::detail {

class ItemSender;

/// The calls' streams that one endpoint is sending, by their ids.
class ItemSenders {
 public:
  void add(std::uint64_t id, ItemSender& sender) { senders_.emplace(id, &sender); }
  void remove(std::uint64_t id, const ItemSender& sender) noexcept;

  /// A `stream_window` or a `stop_stream`. False if it is malformed.
  bool on_frame(const FrameHead& head, Part body) noexcept;

  /// Sends the items that would otherwise wait for the end of the turn.
  void send_batches() noexcept;
  void on_closing() noexcept;

  /// The cost of the messages that could not leave at once, and have not left yet.
  std::uint64_t unsent = 0;

 private:
  std::unordered_map<std::uint64_t, ItemSender*> senders_;
};

}  // namespace ferry::detail
