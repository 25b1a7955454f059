#pragma once

#include <cstdint>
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
    if (last == nullptr || last->order() < item.order()) return queue->items.push_back(item);
    Item* later = queue->items.front();
    while (later->order() < item.order()) later = queue->items.after(*later);
    List<Item, Hook>::insert_before(*later, item);
  }

  void remove(Hook& item) noexcept {
    item.unlink();
    --items_;
    if (item.queue_ != recent_ && item.queue_->items.empty()) erase(*item.queue_);
  }

 private:
  struct Queue : Pooled {
    explicit Queue(const MatchKey& its_key) noexcept : key(its_key) {}
    MatchKey key;
    List<Item, Hook> items;
    Queue* next_in_slot = nullptr;
  };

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
