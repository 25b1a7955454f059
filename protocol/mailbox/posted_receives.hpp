#pragma once

#include <memory>
#include <vector>

#include "protocol/mailbox/shape.hpp"

namespace ferry::detail {

/// Receives that wait for a message. The one with the lowest order wins.
///
/// Most programs wait on one pattern at a time, so receives with the same pattern as the first one
/// form a plain list, the run. All others go in a hash table for their shape.
class PostedReceives {
 public:
  class Entry : public KeyedQueues<Entry>::Hook, public ListNode<PostedReceives> {
   public:
    [[nodiscard]] std::uint64_t order() const noexcept { return order_; }
    [[nodiscard]] bool posted() const noexcept { return Hook::linked(); }

   private:
    friend PostedReceives;
    std::uint64_t order_ = 0;
    KeyedQueues<Entry>* queues_ = nullptr;
  };

  using SourceList = List<Entry, PostedReceives>;

  [[nodiscard]] bool empty() const noexcept { return run_.empty() && in_tables_ == 0; }

  /// Gives `entry` its place in line, which it keeps however often it is added.
  void number(Entry& entry) noexcept { entry.order_ = ++last_order_; }

  [[nodiscard]] bool is_newest(const Entry& entry) const noexcept {
    return entry.order_ == last_order_;
  }

  /// `source_list` is the caller's list for that source, which `one_for` needs. Receives in the
  /// run are spared joining it.
  [[gnu::always_inline]] void add(Entry& entry, SourceId source, const TagPattern& pattern,
                                  SourceList& source_list) {
    if (pattern != run_pattern_ || source != run_source_) {
      if (!run_.empty()) return add_to_table(entry, source, pattern, source_list);
      start_run(source, pattern);
    } else if (entry.order_ != last_order_) [[unlikely]] {
      return add_to_table(entry, source, pattern, source_list);
    }
    run_.push_back(entry);
  }

  /// One of the receives that were added for exactly this source, or null.
  [[nodiscard]] Entry* one_for(SourceId source, const SourceList& source_list) const noexcept {
    return source == run_source_ && !run_.empty() ? run_.front() : source_list.front();
  }

  template <class Visit>
  void for_each(SourceId source, const SourceList& source_list, Visit visit) const {
    if (source == run_source_) run_.for_each(visit);
    source_list.for_each(visit);
  }

  void remove(Entry& entry) noexcept {
    if (entry.queues_ == nullptr) return entry.Hook::unlink();
    remove_from_table(entry);
  }

  /// The earliest receive that accepts such a message, or null.
  [[nodiscard]] [[gnu::always_inline]] Entry* find(SourceId source, Tag tag) noexcept {
    Entry* in_run = run_shape_.key(source, tag) == run_key_ ? run_.front() : nullptr;
    if (in_tables_ == 0 || (source == missed_source_ && tag == missed_tag_)) [[likely]] {
      return in_run;
    }
    return find_in_tables(source, tag, in_run);
  }

 private:
  struct Table {
    explicit Table(const PatternShape& its_shape) : shape(its_shape) {}
    PatternShape shape;
    KeyedQueues<Entry> queues;
  };

  void start_run(SourceId source, const TagPattern& pattern) noexcept;
  void add_to_table(Entry& entry, SourceId source, const TagPattern& pattern,
                    SourceList& source_list);
  void remove_from_table(Entry& entry) noexcept;
  Entry* find_in_tables(SourceId source, Tag tag, Entry* earliest) noexcept;
  KeyedQueues<Entry>& queues_for(const PatternShape& shape);

  List<Entry, KeyedQueues<Entry>::Hook> run_;
  SourceId run_source_ = any_source;
  TagPattern run_pattern_;
  PatternShape run_shape_{run_source_, run_pattern_};
  MatchKey run_key_;
  std::vector<std::unique_ptr<Table>> tables_;
  std::size_t in_tables_ = 0;
  /// The tables have no receive for such a message. `any_source` if that is not known of any.
  SourceId missed_source_ = any_source;
  Tag missed_tag_;
  std::uint64_t last_order_ = 0;
};

}  // namespace ferry::detail
