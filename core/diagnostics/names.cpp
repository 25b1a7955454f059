#include "core/diagnostics/names.hpp"

#include <algorithm>
#include <bit>

#include "core/diagnostics/text.hpp"

namespace ferry::detail {

constinit std::array<NotedHashes, 2> noted_hashes{};

namespace {

constexpr std::size_t name_slots = std::tuple_size_v<NotedHashes>;
/// A name is in one of this many slots, from the one that its hash gives.
constexpr std::size_t name_probes = 8;

/// In place of a hash, while a thread writes the slot's text.
constexpr std::uint64_t slot_is_busy = 1;

struct NameText {
  /// Ties the text to its name's hash. There is no lock, so a reader may see parts of two texts.
  [[nodiscard]] std::uint64_t check_for(std::uint64_t hash) const noexcept {
    return is_cut() ? hash ^ hash_name(view()) : 0;
  }
  [[nodiscard]] bool is_of(std::uint64_t hash) const noexcept {
    return is_cut() ? check == check_for(hash) : hash_name(view()) == hash;
  }
  [[nodiscard]] bool is_cut() const noexcept { return size > letters.size(); }
  [[nodiscard]] std::string_view view() const noexcept {
    return {letters.data(), std::min<std::size_t>(size, letters.size())};
  }

  std::uint64_t check;
  std::uint8_t size;
  std::array<char, 87> letters;
};

using NameWords = std::array<std::uint64_t, sizeof(NameText) / sizeof(std::uint64_t)>;
using SharedNameText = std::array<std::atomic<std::uint64_t>, std::tuple_size_v<NameWords>>;
constinit std::array<std::array<SharedNameText, name_slots>, 2> noted_texts{};

template <class Matches>
std::optional<std::string> find_name(std::size_t first, std::size_t count, Matches matches) {
  for (const std::size_t table : {1U, 0U}) {
    for (std::size_t step = 0; step < count; ++step) {
      const std::size_t slot = (first + step) % name_slots;
      const std::uint64_t hash = noted_hashes[table][slot].load(std::memory_order_acquire);
      if (hash <= slot_is_busy || !matches(hash)) continue;
      NameWords words{};
      for (std::size_t word = 0; word < words.size(); ++word)
        words[word] = noted_texts[table][slot][word].load(std::memory_order_relaxed);
      const auto text = std::bit_cast<NameText>(words);
      if (text.is_of(hash)) return in_quotes(text.view()) + (text.is_cut() ? "..." : "");
    }
  }
  return std::nullopt;
}

// Takes a free slot for `hash`, or else another name's. Two threads never write one slot, which
// could leave it with the hash of one name and the text of the other for good.
std::optional<std::size_t> claim_slot(NotedHashes& hashes, std::uint64_t hash) noexcept {
  const auto try_claim = [&hashes](std::size_t slot, std::uint64_t there) {
    return there != slot_is_busy &&
           hashes[slot].compare_exchange_strong(there, slot_is_busy, std::memory_order_acquire);
  };
  for (std::size_t step = 0; step < name_probes; ++step) {
    const std::size_t slot = (hash + step) % name_slots;
    const std::uint64_t there = hashes[slot].load(std::memory_order_relaxed);
    if (there == hash) return std::nullopt;
    if (there == 0 && try_claim(slot, there)) return slot;
  }
  const std::size_t slot = (hash + (hash >> 32) % name_probes) % name_slots;
  if (try_claim(slot, hashes[slot].load(std::memory_order_relaxed))) return slot;
  return std::nullopt;
}

}  // namespace

void note_name(std::uint64_t hash, std::string_view name, bool literal) noexcept {
  NotedHashes& hashes = noted_hashes[literal ? 1 : 0];
  const auto claimed = claim_slot(hashes, hash);
  if (!claimed) return;
  const std::size_t slot = *claimed;
  NameText text{};
  text.size = static_cast<std::uint8_t>(std::min(name.size(), text.letters.size() + 1));
  name.copy(text.letters.data(), text.letters.size());
  text.check = text.check_for(hash);
  const auto words = std::bit_cast<NameWords>(text);
  for (std::size_t word = 0; word < words.size(); ++word)
    noted_texts[literal ? 1 : 0][slot][word].store(words[word], std::memory_order_relaxed);
  hashes[slot].store(hash, std::memory_order_release);
}

std::optional<std::string> quoted_name(Tag tag) {
  if (!tag.named()) return std::nullopt;
  return find_name(tag.value() % name_slots, name_probes,
                   [tag](std::uint64_t hash) { return hash == tag.value(); });
}

std::optional<std::string> quoted_name(Channel channel) {
  return find_name(channel.number() % name_slots, name_probes, [channel](std::uint64_t hash) {
    return (static_cast<std::uint32_t>(hash) | 0x8000'0000U) == channel.number();
  });
}

}  // namespace ferry::detail
