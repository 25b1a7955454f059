#include "tools/soak/stamp.hpp"

#include <cstring>

namespace ferry::soak {

Bytes message_for(const Stamp& stamp) {
  std::vector<std::uint64_t> words(2 + stamp.words);
  std::memcpy(words.data(), &stamp, sizeof stamp);
  const std::uint64_t seed = words[0] * 0x9e3779b97f4a7c15;
  std::uint64_t* const body = words.data() + 2;
  for (std::uint64_t index = 0; index < stamp.words; ++index)
    body[index] = (seed + index) * 0xd6e8feb86659fd93;
  return Buffer::adopt(std::move(words)).freeze();
}

std::optional<Stamp> stamp_of(std::span<const std::byte> message) {
  Stamp stamp{};
  if (message.size() < sizeof stamp) return std::nullopt;
  std::memcpy(&stamp, message.data(), sizeof stamp);
  return stamp;
}

void book(Ledger& ledger, std::uint32_t entry, Flow flow, std::span<const std::byte> message) {
  const std::string_view name = flow_names.at(static_cast<std::size_t>(flow));
  const auto stamp = stamp_of(message);
  if (!stamp || stamp->entry != entry || stamp->flow != flow || stamp->number >= most_messages ||
      message.size() != sizeof(Stamp) + 8 * stamp->words)
    return ledger.report(Fault::corrupt, entry, name);
  const Bytes expected = message_for(*stamp);
  if (std::memcmp(expected.bytes().data(), message.data(), message.size()) != 0)
    return ledger.report(Fault::corrupt, entry, name);
  ledger.entries.at(entry).bytes_consumed += message.size();
  Account& account = ledger.entries.at(entry).of(flow);
  if (!account.delivered.set(stamp->number)) return ledger.report(Fault::duplicated, entry, name);
  if (account.next.exchange(stamp->number + 1U) > stamp->number)
    ledger.report(Fault::corrupt, entry, name);
}

}  // namespace ferry::soak
