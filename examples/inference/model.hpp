#pragma once

// Stands in for a language model. Each token depends on every byte of the prompt's KV blocks, so a
// wrong block shows as wrong text.

#include <array>
#include <cstdint>
#include <functional>
#include <random>
#include <string>
#include <string_view>

namespace inference::model {

inline constexpr std::size_t block_size = std::size_t{64} << 10;

/// A prompt has one block for each word.
inline std::string block_for(const std::string& word) {
  std::mt19937_64 random(std::hash<std::string>()(word));
  std::string block(block_size, '\0');
  for (char& byte : block) byte = static_cast<char>(random());
  return block;
}

inline std::string token_at(std::string_view blocks, std::uint64_t position) {
  constexpr std::array words{"the", "ferry", "leaves", "at", "dawn", "with", "all", "aboard"};
  std::mt19937_64 random(std::hash<std::string_view>()(blocks) + position);
  return words.at(random() % words.size());
}

}  // namespace inference::model
