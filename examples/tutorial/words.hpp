#pragma once

#include <ferry/ferry.hpp>
#include <string>

struct Text {
  std::string letters;
  bool backwards = false;
};

inline constexpr ferry::Method<Text, std::size_t> count_words("count words");
inline constexpr ferry::Method<Text, ferry::StreamOf<std::string>> split("split");
