#pragma once

#include <memory>
#include <vector>

#include "actors/mailbox/shape.hpp"

namespace ferry::detail {

/// Receives that wait for a message. The one with the lowest order wins.
///
/// Most programs wait on one pattern at a time, so receives with the same pattern as the first one
/// form a plain list, the run. All others go in a hash table for their shape.
class PostedReceives {
 public:
  class Entry : public KeyedQueues<Entry>::Hook {
   public:
    [[nodiscard]] std::uint64_t order() const noexcept { return order_; }
    [[nodiscard]] bool posted() const noexcept { return linked(); }

   private:
    friend PostedReceives;
    std::uint64_t order_ = 0;
    KeyedQueues<Entry>* queues_ = nullptr;
  };

  [[nodiscard]] bool empty() const noexcept { return run_.empty() && in_tables_ == 0; }

  /// Gives `entry` its place in line, which it keeps however often it is added.
  void number(Entry& entry) noexcept { entry.order_ = ++last_order_; }

  [[gnu::always_inline]] void add(Entry& entry, SourceId source, const TagPattern& pattern) {
    const Shape shape(source, pattern);
    const MatchKey key = shape.key(source, pattern.tag());
    if (run_.empty()) {
      run_shape_ = shape;
      run_key_ = key;
    } else if (key != run_key_ || shape != run_shape_ || entry.order_ != last_order_) {
      return add_to_table(entry, source, pattern);
    }
    run_.push_back(entry);
  }

  void remove(Entry& entry) noexcept {
    if (entry.queues_ == nullptr) return entry.unlink();
    remove_from_table(entry);
  }

  /// The earliest receive that accepts such a message, or null.
  [[nodiscard]] Entry* find(SourceId source, Tag tag) noexcept {
    Entry* in_run = run_shape_.key(source, tag) == run_key_ ? run_.front() : nullptr;
    return in_tables_ == 0 ? in_run : find_in_tables(source, tag, in_run);
  }

 private:
  struct Table {
    explicit Table(const Shape& its_shape) : shape(its_shape) {}
    Shape shape;
    KeyedQueues<Entry> queues;
  };

  void add_to_table(Entry& entry, SourceId source, const TagPattern& pattern);
  void remove_from_table(Entry& entry) noexcept;
  Entry* find_in_tables(SourceId source, Tag tag, Entry* earliest) noexcept;
  KeyedQueues<Entry>& queues_for(const Shape& shape);

  List<Entry, KeyedQueues<Entry>::Hook> run_;
  Shape run_shape_{any_source, any_tag};
  MatchKey run_key_;
  std::vector<std::unique_ptr<Table>> tables_;
  std::size_t in_tables_ = 0;
  std::uint64_t last_order_ = 0;
};

}  // namespace ferry::detail
