#include "protocol/mailbox/posted_receives.hpp"

namespace ferry::detail {
namespace {

/// Up to this many shapes keep their table while no receive uses it.
constexpr std::size_t shapes_kept = 8;

}  // namespace

void PostedReceives::start_run(SourceId source, const TagPattern& pattern) noexcept {
  run_source_ = source;
  run_pattern_ = pattern;
  run_shape_ = PatternShape(source, pattern);
  run_key_ = run_shape_.key(source, pattern.tag());
}

void PostedReceives::add_to_table(Entry& entry, SourceId source, const TagPattern& pattern,
                                  SourceList& source_list) {
  source_list.push_back(entry);
  const PatternShape shape(source, pattern);
  entry.queues_ = &queues_for(shape);
  entry.queues_->insert(shape.key(source, pattern.tag()), entry);
  ++in_tables_;
  if (accepts(pattern, missed_tag_)) missed_source_ = any_source;
}

void PostedReceives::remove_from_table(Entry& entry) noexcept {
  KeyedQueues<Entry>* queues = std::exchange(entry.queues_, nullptr);
  queues->remove(entry);
  SourceList::remove(entry);
  --in_tables_;
  if (tables_.size() > shapes_kept && queues->empty()) {
    std::erase_if(tables_, [](const auto& table) { return table->queues.empty(); });
  }
}

PostedReceives::Entry* PostedReceives::find_in_tables(SourceId source, Tag tag,
                                                      Entry* earliest) noexcept {
  bool missed = true;
  for (const auto& table : tables_) {
    if (table->queues.empty()) continue;
    Entry* entry = table->queues.front(table->shape.key(source, tag));
    if (entry != nullptr && (earliest == nullptr || entry->order_ < earliest->order_))
      earliest = entry;
    missed &= entry == nullptr;
  }
  if (missed) {
    missed_source_ = source;
    missed_tag_ = tag;
  }
  return earliest;
}

KeyedQueues<PostedReceives::Entry>& PostedReceives::queues_for(const PatternShape& shape) {
  for (const auto& table : tables_) {
    if (table->shape == shape) return table->queues;
  }
  return tables_.emplace_back(std::make_unique<Table>(shape))->queues;
}

}  // namespace ferry::detail
