#pragma once

#include <variant>
#include <vector>

#include "actors/caf/serialization.hpp"
#include "services/remote/packet.hpp"

namespace ferry::detail {

/// A payload that goes ahead of its packet.
struct Attachment {
  std::string header;
  Bytes data;
};

/// Writes one packet. It touches no cell of the message before `take_attachments`.
class PacketWriter : Immovable {
 public:
  PacketWriter() noexcept;
  ~PacketWriter();

  /// Runs the application's `inspect` overloads.
  Result<void> write(caf::actor_system& system, const Packet& packet);

  [[nodiscard]] std::span<const std::byte> bytes() const noexcept {
    return std::as_bytes(std::span(bytes_));
  }
  [[nodiscard]] bool has_attachments() const noexcept { return !sources_.empty(); }

  /// Empties the cells, unless the payloads are more than `most` bytes together.
  Result<std::vector<Attachment>> take_attachments(std::uint64_t most);

  std::uint32_t add(std::variant<Bytes, BufferCell, TensorCell> source);

 private:
  Encoded bytes_;
  std::vector<std::variant<Bytes, BufferCell, TensorCell>> sources_;
};

/// An attachment as it has arrived. A cell that was empty has nothing.
using Arrived = std::variant<std::monostate, Buffer, Tensor>;

Result<Arrived> read_attachment(std::span<const std::byte> header, Buffer data);

/// Fills `packet` from the front. If only its message cannot be read, the result is that failure
/// and the rest is there; if more, it is `protocol_error`. Of a hello from another version of CAF,
/// only the fields are read.
Result<void> read_packet(std::span<const std::byte> bytes, caf::proxy_registry& proxies,
                         std::vector<Arrived>& attachments, Packet& packet);

}  // namespace ferry::detail
