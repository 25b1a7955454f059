#include "protocol/mailbox/unclaimed_messages.hpp"

#include <algorithm>

namespace ferry::detail {
namespace {

/// An index that goes unused while the messages turn over, and this many more arrive, is dropped.
/// By then keeping it up has cost more than building it again would.
constexpr std::uint64_t idle_additions = 4096;

/// Bounds the memory of a program that makes up new masks while messages wait.
constexpr std::size_t most_indexes = 64;

}  // namespace

struct UnclaimedMessages::Listing : KeyedQueues<Listing>::Hook, Pooled {
  Listing(Entry& listed, Index& in) noexcept : entry(listed), index(in), next(listed.listings_) {}
  [[nodiscard]] std::uint64_t order() const noexcept { return entry.envelope.order; }

  Entry& entry;
  Index& index;
  Listing* next;
};

struct UnclaimedMessages::Index {
  explicit Index(const PatternShape& its_shape) : shape(its_shape) {}
  PatternShape shape;
  KeyedQueues<Listing> queues;
  std::uint64_t last_used = 0;
};

UnclaimedMessages::UnclaimedMessages() = default;

UnclaimedMessages::~UnclaimedMessages() {
  while (Entry* entry = all_.front()) remove(*entry);
}

void UnclaimedMessages::add(Entry& entry) {
  ++additions_;
  if (!indexes_.empty() && additions_ - indexes_.back()->last_used > count_ + idle_additions) {
    drop(*indexes_.back());
  }
  all_.push_back(entry);
  ++count_;
  for (const auto& index : indexes_) list(entry, *index);
}

void UnclaimedMessages::remove(Entry& entry) noexcept {
  entry.unlink();
  --count_;
  while (Listing* listing = entry.listings_) {
    entry.listings_ = listing->next;
    listing->index.queues.remove(*listing);
    delete listing;
  }
}

UnclaimedMessages::Entry* UnclaimedMessages::find(SourceId source, const TagPattern& pattern) {
  const PatternShape shape(source, pattern);
  const Listing* listing = index_for(shape).queues.front(shape.key(source, pattern.tag()));
  return listing != nullptr ? &listing->entry : nullptr;
}

UnclaimedMessages::Entry* UnclaimedMessages::find_if(const TagPattern& pattern,
                                                     bool (*wanted)(const Entry&)) {
  constexpr int most_passed_over = 8192;
  const PatternShape shape(any_source, pattern);
  const Listing* listing = index_for(shape).queues.front(shape.key(any_source, pattern.tag()));
  for (int count = 0; listing != nullptr && count < most_passed_over; ++count) {
    if (wanted(listing->entry)) return &listing->entry;
    listing = KeyedQueues<Listing>::after(*listing);
  }
  return nullptr;
}

// The indexes are kept with the most recently used first.
UnclaimedMessages::Index& UnclaimedMessages::index_for(const PatternShape& shape) {
  auto found = std::ranges::find(indexes_, shape, &Index::shape);
  if (found == indexes_.end()) {
    if (indexes_.size() == most_indexes) drop(*indexes_.back());
    std::vector<Entry*> entries;
    entries.reserve(count_);
    for (Entry* entry = all_.front(); entry != nullptr; entry = all_.after(*entry)) {
      entries.push_back(entry);
    }
    // Those that were put back are out of order.
    std::ranges::sort(entries, {}, [](const Entry* entry) { return entry->envelope.order; });
    found = indexes_.insert(indexes_.end(), std::make_unique<Index>(shape));
    for (Entry* entry : entries) list(*entry, **found);
  }
  std::rotate(indexes_.begin(), found, found + 1);
  indexes_.front()->last_used = additions_;
  return *indexes_.front();
}

void UnclaimedMessages::drop(Index& index) noexcept {
  for (Entry* entry = all_.front(); entry != nullptr; entry = all_.after(*entry)) {
    Listing** link = &entry->listings_;
    while (&(*link)->index != &index) link = &(*link)->next;
    delete std::exchange(*link, (*link)->next);
  }
  std::erase_if(indexes_, [&index](const auto& each) { return each.get() == &index; });
}

void UnclaimedMessages::list(Entry& entry, Index& index) {
  entry.listings_ = new Listing(entry, index);
  index.queues.insert(index.shape.key(entry.envelope.source, entry.envelope.tag), *entry.listings_);
}

}  // namespace ferry::detail
