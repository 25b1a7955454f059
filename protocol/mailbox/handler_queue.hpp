#pragma once

#include <algorithm>
#include <vector>

#include "protocol/mailbox/match_entries.hpp"

namespace ferry::detail {

/// The messages of one lane that wait for their handlers, the earliest first. A message that is
/// destroyed leaves by itself.
class HandlerQueue {
 public:
  [[nodiscard]] bool empty() const noexcept { return messages_.empty(); }

  void add(Arrival& arrival) noexcept {
    const Arrival* last = messages_.back();
    unsorted_ |= last != nullptr && last->envelope.order > arrival.envelope.order;
    messages_.push_back(arrival);
  }

  [[nodiscard]] Arrival* front() noexcept {
    if (unsorted_) [[unlikely]] {
      sort();
    }
    return messages_.front();
  }

 private:
  // A new handler brings all the messages that waited for it at once, so one sort serves them all.
  void sort() noexcept {
    std::vector<Arrival*> all;
    while (Arrival* each = messages_.pop_front()) all.push_back(each);
    std::ranges::sort(all, {}, [](const Arrival* each) { return each->envelope.order; });
    for (Arrival* each : all) messages_.push_back(*each);
    unsorted_ = false;
  }

  List<Arrival, UnclaimedMessages::Entry> messages_;
  bool unsorted_ = false;
};

}  // namespace ferry::detail
