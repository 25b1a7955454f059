#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "actors/mailbox/shape.hpp"

namespace ferry::detail {

/// Receives that wait for a message. The one with the lowest order wins.
class PostedReceives {
 public:
  class Entry : public KeyedQueues<Entry>::Hook {
   public:
    [[nodiscard]] std::uint64_t order() const noexcept { return order_; }
    [[nodiscard]] bool posted() const noexcept { return queues_ != nullptr; }

   private:
    friend PostedReceives;
    std::uint64_t order_ = 0;
    KeyedQueues<Entry>* queues_ = nullptr;
  };

  [[nodiscard]] bool empty() const noexcept { return count_ == 0; }

  /// Gives `entry` its place in line, which it keeps however often it is added.
  void number(Entry& entry) noexcept { entry.order_ = ++last_order_; }

  void add(Entry& entry, SourceId source, const TagPattern& pattern) {
    const Shape shape(source, pattern);
    entry.queues_ = &queues_for(shape);
    entry.queues_->insert(shape.key(source, pattern.tag()), entry);
    ++count_;
  }

  void remove(Entry& entry) noexcept {
    std::exchange(entry.queues_, nullptr)->remove(entry);
    --count_;
  }

  /// The earliest receive that accepts such a message, or null.
  [[nodiscard]] Entry* find(SourceId source, Tag tag) noexcept {
    if (tables_.size() > shapes_kept) [[unlikely]] {
      std::erase_if(tables_, [](const auto& table) { return table->queues.empty(); });
    }
    Entry* earliest = nullptr;
    for (const auto& table : tables_) {
      if (table->queues.empty()) continue;
      Entry* entry = table->queues.front(table->shape.key(source, tag));
      if (entry != nullptr && (earliest == nullptr || entry->order_ < earliest->order_)) {
        earliest = entry;
      }
    }
    return earliest;
  }

 private:
  struct Table {
    explicit Table(const Shape& its_shape) : shape(its_shape) {}
    Shape shape;
    KeyedQueues<Entry> queues;
  };

  /// Up to this many shapes keep their table while no receive uses it.
  static constexpr std::size_t shapes_kept = 8;

  KeyedQueues<Entry>& queues_for(const Shape& shape) {
    Table* unused = nullptr;
    for (const auto& table : tables_) {
      if (table->shape == shape) return table->queues;
      if (table->queues.empty()) unused = table.get();
    }
    if (unused == nullptr || tables_.size() < shapes_kept) {
      return tables_.emplace_back(std::make_unique<Table>(shape))->queues;
    }
    unused->shape = shape;
    return unused->queues;
  }

  std::vector<std::unique_ptr<Table>> tables_;
  std::size_t count_ = 0;
  std::uint64_t last_order_ = 0;
};

}  // namespace ferry::detail
