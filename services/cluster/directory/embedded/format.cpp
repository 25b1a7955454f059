#include "services/cluster/directory/embedded/format.hpp"

#include <tuple>

#include "core/memory/fields.hpp"

namespace ferry::detail::directory {
namespace {

constexpr std::size_t most_record_bytes =
    Directory::most_key_bytes + Directory::most_value_bytes + 1024;

/// References to the fields of a record, in their order on the wire.
template <class T>
auto wire_fields(T& it) {
  using Kind = std::remove_const_t<T>;
  const auto of_entry = [](auto& entry) {
    return std::tie(entry.lease, entry.created, entry.key, entry.value);
  };
  if constexpr (std::same_as<Kind, record::Welcome>) {
    return std::tie(it.version, it.incarnation, it.uptime);
  } else if constexpr (std::same_as<Kind, record::Call>) {
    auto& call = it.request;
    return std::tuple_cat(std::tie(it.id, call.kind, call.time_to_live), of_entry(call));
  } else if constexpr (std::same_as<Kind, record::Answer>) {
    auto& reply = it.reply;
    return std::tuple_cat(std::tie(it.id, reply.changed, reply.lease.id, reply.lease.time_to_live),
                          of_entry(reply.entry));
  } else if constexpr (std::same_as<Kind, record::Failure>) {
    return std::tie(it.id, it.code, it.message);
  } else if constexpr (std::same_as<Kind, record::Snapshot>) {
    return std::tie(it.entries);
  } else if constexpr (std::same_as<Kind, record::Put>) {
    return of_entry(it.entry);
  } else if constexpr (std::same_as<Kind, record::Removal>) {
    return std::tie(it.key);
  } else {
    return std::tuple();
  }
}

void write_field(std::string& bytes, const PlainField auto& value) { append_field(bytes, value); }
void write_field(std::string& bytes, bool value) { bytes += value ? '\1' : '\0'; }
void write_field(std::string& bytes, const std::string& text) {
  append_field(bytes, static_cast<std::uint32_t>(text.size()));
  bytes += text;
}

bool read_field(std::string_view& bytes, PlainField auto& value) {
  return take_field(bytes, value);
}
bool read_field(std::string_view& bytes, bool& value) {
  std::uint8_t byte = 0;
  if (!take_field(bytes, byte)) return false;
  value = byte != 0;
  return true;
}
bool read_field(std::string_view& bytes, std::string& text) {
  std::uint32_t size = 0;
  if (!take_field(bytes, size) || bytes.size() < size) return false;
  text = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return true;
}

/// Bytes after the fields are left for later versions to use.
template <std::size_t Index = 0>
std::optional<Record> read_record(std::size_t kind, std::string_view body) {
  if constexpr (Index < std::variant_size_v<Record>) {
    if (kind != Index) return read_record<Index + 1>(kind, body);
    std::variant_alternative_t<Index, Record> record;
    const auto read_all = [&](auto&... fields) { return (read_field(body, fields) && ...); };
    if (std::apply(read_all, wire_fields(record))) return Record(std::move(record));
  }
  return std::nullopt;
}

}  // namespace

void append_record(std::string& bytes, const Record& record) {
  std::string body(1, static_cast<char>(record.index()));
  const auto write_all = [&](const auto&... fields) { (write_field(body, fields), ...); };
  std::visit([&](const auto& kind) { std::apply(write_all, wire_fields(kind)); }, record);
  write_field(bytes, body);
}

void RecordReader::add(std::string_view piece) {
  bytes_.erase(0, std::exchange(taken_, 0));
  bytes_ += piece;
}

Result<std::optional<Record>> RecordReader::next() {
  std::string_view rest = std::string_view(bytes_).substr(taken_);
  std::uint32_t size = 0;
  if (!take_field(rest, size)) return std::optional<Record>();
  if (size == 0 || size > most_record_bytes)
    return make_error(Errc::protocol_error, "a record of the directory cannot have {} bytes", size);
  if (rest.size() < size) return std::optional<Record>();
  taken_ += sizeof size + size;
  const auto kind = static_cast<std::uint8_t>(rest.front());
  auto record = read_record(kind, rest.substr(1, size - 1));
  if (!record)
    return make_error(Errc::protocol_error, "a record of kind {} is unknown or cut short", kind);
  return record;
}

}  // namespace ferry::detail::directory
