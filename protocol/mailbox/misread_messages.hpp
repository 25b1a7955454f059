#pragma once

#include <map>

#include "protocol/mailbox/unclaimed_messages.hpp"

namespace ferry::detail {

/// Unclaimed messages that an any-source receive could not read, and failed on. They are kept apart
/// so that each fails only one such receive. Otherwise one peer could stop a loop that serves all.
///
/// A receive reads either all messages of one form or none, so it looks at one message of each.
class MisreadMessages {
 public:
  using Entry = UnclaimedMessages::Entry;

  [[nodiscard]] bool empty() const noexcept { return count_ == 0; }

  void add(Entry& entry, const Label* label) {
    by_form_[form_of(label)].add(entry);
    ++count_;
  }
  void remove(Entry& entry, const Label* label) {
    by_form_[form_of(label)].remove(entry);
    --count_;
  }

  /// The earliest of `best`, which may be null, and the matching messages that `reads` accepts.
  template <class Reads>
  [[nodiscard]] Entry* find(SourceId source, const TagPattern& pattern, Entry* best, Reads reads) {
    for (auto& [form, messages] : by_form_) {
      Entry* first = messages.empty() ? nullptr : messages.find(source, pattern);
      if (first != nullptr && (best == nullptr || first->envelope.order < best->envelope.order) &&
          reads(*first))
        best = first;
    }
    return best;
  }

 private:
  /// The layout, and for a tensor the element type, with which its header starts.
  static unsigned form_of(const Label* label) noexcept {
    if (label == nullptr) return 0;
    const bool typed = label->layout == Layout::tensor && !label->header.empty();
    return static_cast<unsigned>(label->layout) << 8 |
           (typed ? static_cast<unsigned>(label->header.bytes()[0]) : 0);
  }

  std::map<unsigned, UnclaimedMessages> by_form_;
  std::size_t count_ = 0;
};

}  // namespace ferry::detail
