#pragma once

#include <memory>
#include <vector>

#include "protocol/mailbox/shape.hpp"

namespace ferry::detail {

/// What matching knows of a message. `order` counts a worker's arrivals.
struct Envelope {
  SourceId source = any_source;
  Tag tag;
  std::uint64_t order = 0;
  std::uint64_t size = 0;
};

/// Messages that wait for a receive. The one with the lowest order wins.
///
/// They are indexed once for each shape that receives have asked with. A shape's first use costs a
/// pass over all of them; after that, neither finding nor removing depends on their number.
class UnclaimedMessages {
  struct Listing;

 public:
  class Entry : public ListNode<Entry> {
   public:
    Envelope envelope;

   private:
    friend UnclaimedMessages;
    Listing* listings_ = nullptr;
  };

  UnclaimedMessages();
  ~UnclaimedMessages();

  [[nodiscard]] bool empty() const noexcept { return all_.empty(); }

  void add(Entry& entry);
  void remove(Entry& entry) noexcept;

  /// The earliest message that such a receive accepts, or null.
  [[nodiscard]] Entry* find(SourceId source, const TagPattern& pattern);

  /// The earliest from any source that is also `wanted`, or null if that is not among the first few
  /// thousand.
  [[nodiscard]] Entry* find_if(const TagPattern& pattern, bool (*wanted)(const Entry&));

 private:
  struct Index;

  Index& index_for(const PatternShape& shape);
  void drop(Index& index) noexcept;
  static void list(Entry& entry, Index& index);

  List<Entry> all_;
  std::size_t count_ = 0;
  std::vector<std::unique_ptr<Index>> indexes_;
  std::uint64_t additions_ = 0;
};

}  // namespace ferry::detail
