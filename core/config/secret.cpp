#include "core/config/secret.hpp"

namespace ferry::detail {
namespace {

constexpr std::size_t shortest_sound_secret = 16;

bool is_blank_byte(char byte) noexcept {
  return std::string_view(" \t\r\n").find(byte) != std::string_view::npos;
}

}  // namespace

std::optional<std::string> hidden_part_of(std::string_view secret) {
  constexpr std::string_view no_break_space = "\xc2\xa0";
  const auto naming = [](std::string_view part) {
    return fmt::format("this side's secret {}, which counts as part of it", part);
  };
  if (secret.empty()) return std::nullopt;
  if (secret.starts_with("\xef\xbb\xbf")) return naming("starts with a UTF-8 byte-order mark");
  if (secret.starts_with("\xff\xfe") || secret.starts_with("\xfe\xff"))
    return naming("starts with a UTF-16 byte-order mark");
  if (is_blank_byte(secret.back()) || secret.ends_with(no_break_space))
    return naming("has a trailing space or tab");
  if (is_blank_byte(secret.front()) || secret.starts_with(no_break_space))
    return naming("starts with a space, a tab or an empty line");
  return std::nullopt;
}

void warn_about_secret(std::string_view secret, const Log& log) {
  if (const auto part = hidden_part_of(secret)) log.warn("{}", *part);
  if (secret.size() >= shortest_sound_secret) return;
  log.warn(
      "the secret is shorter than {} bytes, so it can be guessed from a recorded handshake; make "
      "one with: head -c 32 /dev/urandom | base64",
      shortest_sound_secret);
}

}  // namespace ferry::detail
