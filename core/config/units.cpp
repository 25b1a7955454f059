#include "core/config/units.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>

#include "core/diagnostics/error.hpp"
#include "core/diagnostics/text.hpp"
#include "ferry/config.hpp"

namespace ferry {
namespace detail {
namespace {

struct Unit {
  std::uint64_t scale;
  std::string_view symbol;
  std::string_view other_names;
};

constexpr std::array size_units{
    Unit{1, "B", "byte bytes"},
    Unit{std::uint64_t{1} << 10, "KiB", "k kb ki"},
    Unit{std::uint64_t{1} << 20, "MiB", "m mb mi"},
    Unit{std::uint64_t{1} << 30, "GiB", "g gb gi"},
    Unit{std::uint64_t{1} << 40, "TiB", "t tb ti"},
};

constexpr std::array time_units{
    Unit{1, "ns", "nsec nanosecond nanoseconds"},
    Unit{1'000, "us", "\u00b5s \u03bcs usec microsecond microseconds"},
    Unit{1'000'000, "ms", "msec millisecond milliseconds"},
    Unit{1'000'000'000, "s", "sec secs second seconds"},
    Unit{60'000'000'000, "min", "m mins minute minutes"},
    Unit{3'600'000'000'000, "h", "hr hour hours"},
};

/// Beyond this a double no longer holds every whole number.
constexpr double largest_exact = 0x1p53;

struct Quantity {
  double amount;
  bool has_unit;
};

std::optional<Quantity> parse_quantity(std::string_view text, std::span<const Unit> units) {
  text = trimmed(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  double number = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (failure != std::errc() || !std::isfinite(number) || number < 0) return std::nullopt;
  const std::string name = normalized(text.substr(static_cast<std::size_t>(end - text.data())));
  if (name.empty()) return Quantity{number, false};
  for (const Unit& unit : units) {
    if (name == normalized(unit.symbol) || std::ranges::count(words(unit.other_names), name) > 0) {
      return Quantity{number * static_cast<double>(unit.scale), true};
    }
  }
  return std::nullopt;
}

std::string format_quantity(std::uint64_t amount, std::span<const Unit> units) {
  const Unit* best = &units.front();
  for (const Unit& unit : units) {
    if (amount >= unit.scale && amount % unit.scale == 0) best = &unit;
  }
  return fmt::format("{} {}", amount / best->scale, best->symbol);
}

Error unreadable(std::string_view text, std::string_view why) {
  return make_error(Errc::invalid_argument, "{} {}", in_quotes(text), why);
}

}  // namespace

std::string format_size(std::uint64_t bytes) { return format_quantity(bytes, size_units); }

std::string format_duration(Nanoseconds span) {
  return format_quantity(static_cast<std::uint64_t>(span.count()), time_units);
}

}  // namespace detail

Result<std::uint64_t> parse_size(std::string_view text) {
  const auto size = detail::parse_quantity(text, detail::size_units);
  if (!size) return detail::unreadable(text, "is not a size such as 4096, 64k or 2MiB");
  if (size->amount >= detail::largest_exact) return detail::unreadable(text, "is too large");
  if (size->amount < 1024 && size->amount != std::floor(size->amount)) {
    return detail::unreadable(text, "is not a whole number of bytes");
  }
  return static_cast<std::uint64_t>(size->amount);
}

Result<std::chrono::nanoseconds> parse_duration(std::string_view text) {
  const auto span = detail::parse_quantity(text, detail::time_units);
  if (!span) return detail::unreadable(text, "is not a duration such as 500ms or 10s");
  if (!span->has_unit && span->amount != 0) {
    return detail::unreadable(text, "needs a unit: ns, us, ms, s, min or h");
  }
  if (span->amount >= detail::largest_exact) return detail::unreadable(text, "is too long");
  return std::chrono::nanoseconds(std::llround(span->amount));
}

}  // namespace ferry
