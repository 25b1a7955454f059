#include "services/cluster/records.hpp"

#include "actors/caf/serialization.hpp"
#include "core/memory/fields.hpp"

namespace ferry::detail {
namespace {

constexpr std::uint8_t record_version = 1;
constexpr std::uint8_t fast_failover_flag = 1;
constexpr std::uint8_t has_left_flag = 2;

/// Unlike `append_field`, this does not cut the text.
void append_long_text(std::string& value, std::string_view text) {
  append_field(value, static_cast<std::uint32_t>(text.size()));
  value += text;
}

bool take_long_text(std::string_view& value, std::string& text) {
  std::uint32_t size = 0;
  if (!take_field(value, size) || value.size() < size) return false;
  text = value.substr(0, size);
  value.remove_prefix(size);
  return true;
}

void append_node_id(std::string& value, const caf::node_id& node) {
  Encoded bytes;
  static_cast<void>(Encoder(nullptr, bytes).write(node));
  append_field(value, std::string_view{reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

bool take_node_id(std::string_view& value, caf::node_id& node) {
  std::string bytes;
  return take_field(value, bytes) && !Decoder(nullptr, ByteSpan(bytes).get()).read(node) && node;
}

}  // namespace

// The length keeps one name from being the start of another.
std::string offers_of(std::string_view singleton) {
  return fmt::format("{}{}/{}/", offers_prefix, singleton.size(), singleton);
}

std::string with_owner(const caf::node_id& owner, std::string_view value) {
  std::string stored = pack(record_version);
  append_node_id(stored, owner);
  return stored.append(value);
}

std::optional<Record> read_record(const Directory::Entry& entry) {
  std::string_view value = entry.value;
  std::uint8_t version = 0;
  caf::node_id owner;
  if (!take_field(value, version) || version != record_version || !take_node_id(value, owner))
    return std::nullopt;
  return Record{entry.key, std::string(value), owner, entry.lease, entry.created};
}

std::string encode(const MemberRecord& member) {
  const auto flags = static_cast<std::uint8_t>((member.fast_failover ? fast_failover_flag : 0) |
                                               (member.has_left ? has_left_flag : 0));
  std::string value = pack(member.address, member.network, member.agent, member.lease.count(),
                           flags, static_cast<std::uint16_t>(member.labels.size()));
  for (const auto& [key, text] : member.labels) value += pack(key, text);
  return value;
}

std::optional<MemberRecord> read_member(std::string_view value) {
  MemberRecord member;
  std::int64_t lease = 0;
  std::uint8_t flags = 0;
  std::uint16_t labels = 0;
  if (!take_field(value, member.address) || !take_field(value, member.network) ||
      !take_field(value, member.agent) || !take_field(value, lease) || !take_field(value, flags) ||
      !take_field(value, labels))
    return std::nullopt;
  for (std::string key; labels > 0; --labels) {
    if (!take_field(value, key) || !take_field(value, member.labels[key])) return std::nullopt;
  }
  member.lease = Duration(Nanoseconds(lease)).get();
  member.fast_failover = (flags & fast_failover_flag) != 0;
  member.has_left = (flags & has_left_flag) != 0;
  return member;
}

std::string encode(const NameRecord& name) {
  std::string value;
  append_node_id(value, name.node);
  value += pack(name.actor, name.fencing_number, static_cast<std::uint32_t>(name.interface.size()));
  for (const std::string& signature : name.interface) append_long_text(value, signature);
  return value;
}

std::optional<NameRecord> read_name(std::string_view value) {
  NameRecord name;
  std::uint32_t signatures = 0;
  if (!take_node_id(value, name.node) || !take_field(value, name.actor) ||
      !take_field(value, name.fencing_number) || !take_field(value, signatures))
    return std::nullopt;
  for (std::string signature; signatures > 0; --signatures) {
    if (!take_long_text(value, signature)) return std::nullopt;
    name.interface.insert(signature);
  }
  return name;
}

}  // namespace ferry::detail
