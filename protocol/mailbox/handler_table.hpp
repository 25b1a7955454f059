#pragma once

#include <memory>
#include <unordered_map>

#include "protocol/mailbox/label.hpp"

namespace ferry::detail {

class Handler;

/// The handlers of active messages, by id. A run of messages with one id does not hash.
class HandlerTable {
 public:
  struct Entry {
    std::shared_ptr<Handler> handler;
    bool sees_header_first = false;

    /// Set for Ferry's own handlers. A larger payload breaks the protocol, and no allocator of the
    /// application's is asked.
    std::uint64_t own_limit = 0;
  };

  /// Null if there is none. It is valid until the next `exchange`.
  [[nodiscard]] const Entry* find(Tag id) noexcept {
    if (id != recent_id_) {
      // All actor traffic has one handler, because its ids name lanes.
      const auto found = entries_.find(id.channel() == actor_channel
                                           ? Spaces::into(Space::active, Tag(0).in(actor_channel))
                                           : id);
      recent_ = found != entries_.end() ? &found->second : nullptr;
      recent_id_ = id;
    }
    return recent_;
  }

  /// An entry without a handler removes the id. Returns the handler that it had.
  std::shared_ptr<Handler> exchange(Tag id, Entry entry) {
    recent_id_ = {};
    const auto previous = entries_.extract(id);
    if (previous && previous.mapped().sees_header_first) --probing_;
    if (entry.handler && entry.sees_header_first) ++probing_;
    if (entry.handler) entries_.emplace(id, std::move(entry));
    return previous ? previous.mapped().handler : nullptr;
  }

  /// Whether any handler decides on a payload before it has left its sender.
  [[nodiscard]] bool any_sees_header_first() const noexcept { return probing_ > 0; }

 private:
  std::size_t probing_ = 0;
  std::unordered_map<Tag, Entry> entries_;
  Tag recent_id_;  ///< Initially a tag of another space, which equals no id.
  const Entry* recent_ = nullptr;
};

}  // namespace ferry::detail
