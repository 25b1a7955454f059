#pragma once

#include <ferry/ferry.hpp>

#include "tools/soak/ledger.hpp"

namespace ferry::soak {

/// A message is one of these, and then words that follow from it.
struct Stamp {
  std::uint32_t entry;
  Flow flow;
  std::uint8_t unused;
  std::uint16_t number;
  std::uint64_t words;
};

Bytes message_for(const Stamp& stamp);

/// Nothing if the bytes are too few for one.
std::optional<Stamp> stamp_of(std::span<const std::byte> message);

/// Checks a message that a consumer has got, and enters it in the ledger.
void book(Ledger& ledger, std::uint32_t entry, Flow flow, std::span<const std::byte> message);

}  // namespace ferry::soak
