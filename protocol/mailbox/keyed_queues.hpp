#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "ferry/detail/list.hpp"
#include "ferry/detail/pool.hpp"

namespace ferry::detail {

/// A message's source and tag, as one shape of pattern sees them.
struct MatchKey {
  std::uint64_t tag = 0;
  std::uint64_t source = 0;
  std::uint64_t scope = 0;  ///< The channel, the space, and whether the tag is a name.

  friend bool operator==(const MatchKey&, const MatchKey&) = default;
};

/// A hash table of intrusive queues, each sorted by `Item::order()`. In steady use it allocates
/// nothing, and a run of operations on one key does not hash.
template <class Item>
class KeyedQueues : Immovable {
  struct Queue;

 public:
  /// The base of `Item`.
  class Hook : public ListNode<Hook> {
    friend KeyedQueues;
    Queue* queue_ = nullptr;
  };

  ~KeyedQueues() {
    for (Queue* queue : slots_) {
      while (queue != nullptr) delete std::exchange(queue, queue->next_in_slot);
    }
  }

  [[nodiscard]] bool empty() const noexcept { return items_ == 0; }

  /// The earliest item under `key`, or null.
  [[nodiscard]] Item* front(const MatchKey& key) const noexcept {
    const Queue* queue = find(key);
    return queue != nullptr ? queue->items.front() : nullptr;
  }

  /// The next item under the same key, or null.
  [[nodiscard]] static Item* after(const Hook& item) noexcept {
    return item.queue_->items.after(item);
  }

  void insert(const MatchKey& key, Item& item) {
    Queue* queue = find(key);
    if (queue == nullptr) queue = &add(key);
    if (queue != recent_) {
      Queue* previous = std::exchange(recent_, queue);
      if (previous != nullptr && previous->items.empty()) erase(*previous);
    }
    static_cast<Hook&>(item).queue_ = queue;
    ++items_;
    const Item* last = queue->items.back();
    if (!queue->by_order && (last == nullptr || last->order() < item.order())) [[likely]] {
      return queue->items.push_back(item);
    }
    insert_in_order(*queue, item);
  }

  void remove(Hook& item) noexcept {
    item.unlink();
    --items_;
    if (auto& index = item.queue_->by_order) [[unlikely]] {
      index->erase(static_cast<Item&>(item).order());
      if (index->empty()) index.reset();
    }
    if (item.queue_ != recent_ && item.queue_->items.empty()) erase(*item.queue_);
  }

 private:
  struct Queue : Pooled {
    explicit Queue(const MatchKey& its_key) noexcept : key(its_key) {}
    MatchKey key;
    List<Item, Hook> items;
    /// Made when an item first belongs in the middle, and kept until the queue is empty.
    std::unique_ptr<std::map<std::uint64_t, Item*>> by_order;
    Queue* next_in_slot = nullptr;
  };

  static void insert_in_order(Queue& queue, Item& item) {
    if (!queue.by_order) {
      Item* each = queue.items.front();
      if (item.order() < each->order()) return List<Item, Hook>::insert_before(*each, item);
      queue.by_order = std::make_unique<std::map<std::uint64_t, Item*>>();
      for (; each != nullptr; each = queue.items.after(*each))
        queue.by_order->emplace_hint(queue.by_order->end(), each->order(), each);
    }
    const auto later = std::next(queue.by_order->emplace(item.order(), &item).first);
    if (later == queue.by_order->end()) return queue.items.push_back(item);
    List<Item, Hook>::insert_before(*later->second, item);
  }

  [[nodiscard]] std::size_t slot_of(const MatchKey& key) const noexcept {
    std::uint64_t hash = key.tag + key.source * 0x9e3779b97f4a7c15 + key.scope * 0xc2b2ae3d27d4eb4f;
    for (int round = 0; round < 2; ++round) hash = (hash ^ (hash >> 32)) * 0xd6e8feb86659fd93;
    return (hash >> 32) & (slots_.size() - 1);
  }

  [[nodiscard]] Queue* find(const MatchKey& key) const noexcept {
    if (recent_ == nullptr || recent_->key == key) return recent_;
    Queue* queue = slots_[slot_of(key)];
    while (queue != nullptr && queue->key != key) queue = queue->next_in_slot;
    return queue;
  }

  Queue& add(const MatchKey& key) {
    if (++queues_ > slots_.size()) {
      for (Queue* chain : std::exchange(slots_, std::vector<Queue*>(2 * slots_.size()))) {
        while (chain != nullptr) chain_in(*std::exchange(chain, chain->next_in_slot));
      }
    }
    return chain_in(*new Queue(key));
  }

  Queue& chain_in(Queue& queue) noexcept {
    queue.next_in_slot = std::exchange(slots_[slot_of(queue.key)], &queue);
    return queue;
  }

  void erase(Queue& queue) noexcept {
    Queue** link = &slots_[slot_of(queue.key)];
    while (*link != &queue) link = &(*link)->next_in_slot;
    *link = queue.next_in_slot;
    --queues_;
    delete &queue;
  }

  std::vector<Queue*> slots_ = std::vector<Queue*>(8);
  Queue* recent_ = nullptr;  ///< Last inserted into. It alone is kept while empty.
  std::size_t queues_ = 0;
  std::size_t items_ = 0;
};

}  // namespace ferry::detail
