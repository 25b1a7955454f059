#pragma once

#include <cstdint>

#include "protocol/mailbox/keyed_queues.hpp"
#include "protocol/mailbox/label.hpp"
#include "protocol/mailbox/source_id.hpp"

namespace ferry::detail {

/// Which parts of a message a pattern looks at. Under one shape, a pattern matches a message
/// exactly when their keys are equal, so matching is one hash lookup for each shape in use.
class PatternShape {
 public:
  PatternShape(SourceId source, const TagPattern& pattern) noexcept
      : tag_mask_(pattern.mask()),
        source_mask_(source == any_source ? 0 : ~std::uint64_t{0}),
        scope_mask_(pattern.matches_any() ? ~named_bit : ~std::uint64_t{0}) {}

  [[nodiscard]] MatchKey key(SourceId source, Tag tag) const noexcept {
    const std::uint64_t scope = tag.channel().number() | named_bit * Spaces::scope_of(tag);
    return {tag.value() & tag_mask_, source & source_mask_, scope & scope_mask_};
  }

  friend bool operator==(const PatternShape&, const PatternShape&) = default;

 private:
  static constexpr std::uint64_t named_bit = std::uint64_t{1} << 32;

  std::uint64_t tag_mask_;
  std::uint64_t source_mask_;
  std::uint64_t scope_mask_;
};

/// Whether a receive with `pattern` accepts a message under `tag`, if it accepts the source.
inline bool accepts(const TagPattern& pattern, Tag tag) noexcept {
  const PatternShape shape(any_source, pattern);
  return shape.key(any_source, tag) == shape.key(any_source, pattern.tag());
}

}  // namespace ferry::detail
