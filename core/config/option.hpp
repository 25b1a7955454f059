#pragma once

#include <algorithm>
#include <functional>

#include "core/config/settings.hpp"
#include "core/config/units.hpp"
#include "core/diagnostics/error.hpp"
#include "core/diagnostics/text.hpp"
#include "ferry/try.hpp"

// How an option is declared, and the readers for the usual kinds of value.

namespace ferry::detail::option {

inline constexpr std::string_view spellings_of_on = "on true yes y 1";
inline constexpr std::string_view spellings_of_off = "off false no n 0";

/// Parses a value into the settings, and returns its canonical spelling.
using Reader = std::function<Result<std::string>(std::string_view, Settings&)>;

struct Option {
  std::string_view name;
  std::string_view default_value;  ///< Empty for none.
  Reader read;
  std::string_view description;
};

template <class T, class Parse, class Format>
Reader bounded(T Settings::* field, T least, T most, Parse parse, Format format) {
  return [=](std::string_view text, Settings& settings) -> Result<std::string> {
    FERRY_TRY(const T value, parse(text));
    if (value < least || value > most) {
      return make_error(Errc::invalid_argument, "{} is not between {} and {}", in_quotes(text),
                        format(least), format(most));
    }
    settings.*field = value;
    return format(value);
  };
}

inline Reader duration(Nanoseconds Settings::* field, Nanoseconds least) {
  return bounded<Nanoseconds>(field, least, std::chrono::hours(24), parse_duration,
                              format_duration);
}

inline Reader size(std::uint64_t Settings::* field, std::uint64_t least) {
  return bounded(field, least, std::uint64_t{1} << 40, parse_size, format_size);
}

inline Reader count(std::uint64_t Settings::* field) {
  return bounded<std::uint64_t>(field, 1, std::uint64_t{1} << 30, parse_size,
                                [](std::uint64_t value) { return std::to_string(value); });
}

/// An option with a fixed set of values. Each choice lists its spellings, the canonical one first.
template <class T>
Reader choice(T Settings::* field, const std::vector<std::pair<std::string_view, T>>& choices) {
  return [=](std::string_view text, Settings& settings) -> Result<std::string> {
    std::vector<std::string> usual;
    for (const auto& [list, value] : choices) {
      const auto spellings = words(list);
      usual.push_back(spellings.front());
      if (std::ranges::count(spellings, normalized(text)) > 0) {
        settings.*field = value;
        return usual.back();
      }
    }
    return make_error(Errc::invalid_argument, "{} is not one of {}", in_quotes(text),
                      joined(usual, ", "));
  };
}

inline Reader on_or_off(bool Settings::* field) {
  return choice(field, {{spellings_of_on, true}, {spellings_of_off, false}});
}

std::vector<Option> transport_options();

}  // namespace ferry::detail::option
