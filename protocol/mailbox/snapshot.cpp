#include "protocol/mailbox/snapshot.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "protocol/mailbox/mailbox.hpp"

namespace ferry::detail {
namespace {

constexpr std::size_t most_lines_with_tags = 16;

std::string tag_text(const TagPattern& pattern) {
  const Tag tag = pattern.tag();
  const Space space = Spaces::of(tag);
  if (space == Space::stream) return "the stream";
  if (space == Space::reply) return fmt::format("the reply to call {}", tag.value());
  if (tag.channel() == actor_channel) return "an actor";
  if (tag.channel() == barrier_channel) return fmt::format("barrier {}", tag.value());
  const std::string_view word = space == Space::active ? "id" : "tag";
  std::string text = pattern.matches_any() ? fmt::format("any {}", word)
                     : tag.named()         ? fmt::format("{} #{:016x}", word, tag.value())
                                           : fmt::format("{} {}", word, tag.value());
  if (!pattern.matches_any() && ~pattern.mask() != 0)
    text += fmt::format(" under mask {:#x}", pattern.mask());
  if (tag.channel() != Channel()) text += fmt::format(" in channel {}", tag.channel().number());
  return text;
}

}  // namespace

void Snapshot::note(std::string_view thing, const TagPattern& tag, std::string_view state) {
  const std::string line = fmt::format("{} for {}: {}", thing, tag_text(tag), state);
  if (counts_.size() >= most_lines_with_tags && !counts_.contains(line))
    return note(fmt::format("{} for other tags", thing), state);
  ++counts_[line];
}

void Snapshot::note(std::string_view thing, std::string_view state, std::uint64_t count) {
  if (count > 0) counts_[fmt::format("{}: {}", thing, state)] += count;
}

std::vector<std::string> Snapshot::lines() const {
  std::vector<std::string> all;
  all.reserve(counts_.size());
  for (const auto& [line, count] : counts_) all.push_back(fmt::format("{} x {}", count, line));
  return all;
}

std::string Mailbox::largest_holders(const Source& source) {
  struct Total {
    Tag tag;
    std::uint64_t messages = 0;
    std::uint64_t bytes = 0;
  };
  std::unordered_map<Tag, Total> by_tag;
  source.messages_.for_each([&by_tag](const Arrival& arrival) {
    const Tag tag = arrival.envelope.tag;
    Total& total = by_tag.try_emplace(tag, Total{tag}).first->second;
    ++total.messages;
    total.bytes += arrival.envelope.size;
  });
  std::vector<Total> totals;
  totals.reserve(by_tag.size());
  for (const auto& [tag, total] : by_tag) totals.push_back(total);
  std::ranges::sort(totals, std::greater(), [](const Total& total) {
    return std::pair(total.bytes + total.messages * message_overhead, total.tag.value());
  });
  constexpr std::size_t named = 3;
  std::string text;
  for (const Total& total : std::span(totals).first(std::min(named, totals.size()))) {
    text += fmt::format("{}{} for {} ({} bytes)", text.empty() ? "" : ", ", total.messages,
                        tag_text(total.tag), total.bytes);
  }
  if (totals.size() > named) text += fmt::format(", and {} more tags", totals.size() - named);
  return text;
}

void Mailbox::add_to_snapshot(const Source* from, Snapshot& snapshot) const {
  const Source& source = from != nullptr ? *from : anyone_;
  posted_.for_each(source.id(), source.receives_, [&snapshot](const PostedReceives::Entry& entry) {
    const auto& receive = static_cast<const Receive&>(entry);
    if (receive.form_ == Receive::Form::discard)
      return snapshot.note("discard", receive.pattern_, "goes on until it is cancelled");
    ++snapshot.counters.posted_receives;
    snapshot.note(receive.form_ == Receive::Form::probe ? "probe" : "receive", receive.pattern_,
                  "waits for a message");
  });
  source.messages_.for_each([&snapshot](const Arrival& arrival) {
    const bool claimed = arrival.claimant_ != nullptr;
    snapshot.counters.unclaimed_messages += claimed ? 0 : 1;
    snapshot.note("message", arrival.envelope.tag,
                  claimed                 ? "has matched, and waits for its payload"
                  : arrival.is_reserved() ? "is reserved by a probe"
                  : arrival.place_ == Arrival::Place::for_handler ? "waits for its handler"
                                                                  : "waits for a receive");
  });
}

}  // namespace ferry::detail
