#pragma once

#include <variant>
#include <vector>

#include "actors/caf/serialization.hpp"
#include "services/remote/packet.hpp"

// Serializes packets. Buffers and tensors in a message do not go through CAF's serializer: they
// become attachments, which are sent separately, and the message holds only their indexes.

namespace ferry::detail {

/// A buffer or a tensor of a message, sent ahead of the message's packet.
struct Attachment {
  std::string header;
  Bytes data;
};

/// Serializes one packet. The message's cells keep their contents until `take_attachments`.
class PacketWriter : Immovable {
 public:
  PacketWriter() noexcept;
  ~PacketWriter();

  /// Runs the application's `inspect` overloads, so call it only where user code may run.
  Result<void> write(caf::actor_system& system, const Packet& packet);

  [[nodiscard]] std::span<const std::byte> bytes() const noexcept {
    return std::as_bytes(std::span(bytes_));
  }
  [[nodiscard]] bool has_attachments() const noexcept { return !sources_.empty(); }

  /// Moves the payloads out of the cells. If they have more than `most` bytes together, it fails
  /// and leaves them there.
  Result<std::vector<Attachment>> take_attachments(std::uint64_t most);

  std::uint32_t add(std::variant<Bytes, BufferCell, TensorCell> source);

 private:
  Encoded bytes_;
  std::vector<std::variant<Bytes, BufferCell, TensorCell>> sources_;
};

/// An attachment that has been received. `monostate` stands for a cell that was empty.
using Arrived = std::variant<std::monostate, Buffer, Tensor>;

Result<Arrived> read_attachment(std::span<const std::byte> header, Buffer data);

/// Deserializes into `packet`. If only the CAF message cannot be read, it returns that failure and
/// the other fields are valid. Any other failure is `protocol_error`. For a hello from another
/// version of CAF, it reads only the kind and the word.
Result<void> read_packet(std::span<const std::byte> bytes, caf::proxy_registry& proxies,
                         std::vector<Arrived>& attachments, Packet& packet);

}  // namespace ferry::detail
