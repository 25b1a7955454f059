#include "actors/worker/worker_address.hpp"

#include <charconv>
#include <optional>

#include "core/diagnostics/text.hpp"
#include "core/memory/checksum.hpp"
#include "core/memory/fields.hpp"

namespace ferry {
namespace detail {
namespace {

constexpr std::string_view prefix = "ferry1-";

/// As text, that leaves 180 of a greeting's 1,000 bytes for other fields.
constexpr std::size_t most_address_bytes = 400;
constexpr std::size_t most_alternatives = 8;

std::optional<AddressFields> parse_address(std::string_view text) {
  if (!text.starts_with(prefix) || (text.size() - prefix.size()) % 2 != 0) return std::nullopt;
  std::string bytes;
  for (const char* digits = text.data() + prefix.size(); digits != text.data() + text.size();
       digits += 2) {
    unsigned char byte = 0;
    if (std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) return std::nullopt;
    bytes += static_cast<char>(byte);
  }
  AddressFields fields;
  std::uint32_t sum = 0;
  if (bytes.size() < sizeof sum) return std::nullopt;
  std::string_view body = std::string_view(bytes).substr(0, bytes.size() - sizeof sum);
  if (!unpack(bytes.substr(body.size()), sum) || sum != checksum(body)) return std::nullopt;
  if (!take_field(body, fields.secret) || !take_field(body, fields.socket) ||
      !take_field(body, fields.machine))
    return std::nullopt;
  if (!take_field(body, fields.wire_version)) fields.wire_version = 1;
  if (std::string list; take_field(body, list)) fields.alternatives = words(list);
  if (fields.alternatives.size() > most_alternatives) fields.alternatives.resize(most_alternatives);
  return fields;
}

}  // namespace

WorkerAddress encode(const AddressFields& fields) {
  std::string bytes = pack(fields.secret, fields.socket, fields.machine, fields.wire_version);
  std::vector<std::string> kept = fields.alternatives;
  while (!kept.empty() && (kept.size() > most_alternatives ||
                           bytes.size() + joined(kept, " ").size() > most_address_bytes))
    kept.pop_back();
  if (!kept.empty()) append_field(bytes, joined(kept, " "));
  append_field(bytes, checksum(bytes));
  std::string text(prefix);
  for (const char byte : bytes) text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return Access::make<WorkerAddress>(std::move(text));
}

AddressFields fields_of(const WorkerAddress& address) {
  return parse_address(Access::state(address)).value_or(AddressFields{});
}

}  // namespace detail

Result<WorkerAddress> WorkerAddress::from_bytes(ByteSpan bytes) {
  const std::string_view given =
      detail::trimmed({reinterpret_cast<const char*>(bytes.get().data()), bytes.get().size()});
  std::string text(given);
  for (char& letter : text)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (detail::parse_address(text)) return WorkerAddress(std::move(text));
  if (text.starts_with(detail::prefix))
    return Error(Errc::invalid_argument, "the worker address is damaged or cut short");
  return detail::make_error(Errc::invalid_argument, "{} is no worker address: those start with {}",
                            detail::in_quotes(given), detail::prefix);
}

}  // namespace ferry
