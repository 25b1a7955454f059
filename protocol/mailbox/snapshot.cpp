#include "protocol/mailbox/snapshot.hpp"

#include <fmt/core.h>

#include "core/diagnostics/names.hpp"
#include "protocol/mailbox/label.hpp"

namespace ferry::detail {
namespace {

constexpr std::size_t most_lines_with_tags = 16;

}  // namespace

std::string tag_text(const TagPattern& pattern) {
  const Tag tag = pattern.tag();
  const Space space = Spaces::of(tag);
  if (is_call_stream(tag))
    return fmt::format("the {} of call {}", tag.value() % 2 == 0 ? "requests" : "replies",
                       tag.value() / 2);
  if (space == Space::stream) return "the stream";
  if (space == Space::reply) return fmt::format("the reply to call {}", tag.value());
  if (tag.channel() == actor_channel) return "an actor";
  if (is_for_collectives(tag.channel())) return fmt::format("collective {}", tag.value());
  const std::string_view word = space == Space::active ? "id" : "tag";
  const std::string number =
      fmt::format(fmt::runtime(tag.named() ? "#{:016x}" : "{}"), tag.value());
  std::string text = pattern.matches_any()
                         ? fmt::format("any {}", word)
                         : fmt::format("{} {}", word, quoted_name(tag).value_or(number));
  if (!pattern.matches_any() && ~pattern.mask() != 0)
    text += fmt::format(" under mask {:#x}", pattern.mask());
  if (tag.channel() != Channel()) {
    text += " in channel " +
            quoted_name(tag.channel()).value_or(std::to_string(tag.channel().number()));
  }
  return text;
}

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

}  // namespace ferry::detail
