#pragma once

#include <array>
#include <cstring>
#include <variant>
#include <vector>

#include "actors/caf/scalars.hpp"
#include "actors/caf/serialization.hpp"
#include "services/remote/packet.hpp"

// Serializes packets. Buffers and tensors in a message do not go through CAF's serializer: they
// become attachments, which are sent separately, and the message holds only their indexes.

namespace ferry::detail {

inline constexpr std::size_t most_id_bytes = 10;

/// Writes `id` as LEB128, and returns the number of bytes.
inline std::size_t write_id(caf::actor_id id, std::byte* room) noexcept {
  std::size_t size = 0;
  for (; id >= 0x80; id >>= 7) room[size++] = static_cast<std::byte>(id | 0x80);
  room[size] = static_cast<std::byte>(id);
  return size + 1;
}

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
  [[nodiscard]] std::span<const std::variant<Bytes, BufferCell, TensorCell>> sources() const {
    return sources_;
  }

  /// Moves the payloads out of the cells. If they have more than `most` bytes together, it fails
  /// and leaves them there.
  Result<std::vector<Attachment>> take_attachments(std::uint64_t most);

  std::uint32_t add(std::variant<Bytes, BufferCell, TensorCell> source);

 private:
  Encoded bytes_;
  std::vector<std::variant<Bytes, BufferCell, TensorCell>> sources_;
};

/// A message's packet that is written in place, with no serializer. Both of its actors are where
/// they are expected, and it has no attachments.
class ShortPacket {
 public:
  /// Writes all that comes before the CAF message. `sender` is 0 if there is none.
  ShortPacket(caf::actor_id target, caf::actor_id sender, caf::message_id id) noexcept {
    const auto sender_at = sender != 0 ? ActorLocation::as_expected : ActorLocation::nowhere;
    const PacketFields fields{
        PacketKind::message, ActorLocation::as_expected, sender_at, 0, id.integer_value(), 0};
    std::memcpy(bytes_.data(), &fields, sizeof fields);
    size_ += write_id(target, &bytes_[size_]);
    size_ += write_id(sender, &bytes_[size_]);
  }

  /// Call it once. False unless `write_scalars` takes the message.
  bool append(const Content& content) noexcept {
    const std::size_t written =
        write_scalars(content, std::span(bytes_).subspan(size_).first<most_scalar_bytes>());
    size_ += written;
    return written > 0;
  }

  [[nodiscard]] std::span<const std::byte> bytes() const noexcept { return {bytes_.data(), size_}; }
  [[nodiscard]] bool is_start_of(std::span<const std::byte> packet) const noexcept {
    return packet.size() > size_ && std::memcmp(packet.data(), bytes_.data(), size_) == 0;
  }

 private:
  std::array<std::byte, sizeof(PacketFields) + 2 * most_id_bytes + most_scalar_bytes> bytes_{};
  std::size_t size_ = sizeof(PacketFields);
};

/// An attachment that has been received. `monostate` stands for a cell that was empty.
using Arrived = std::variant<std::monostate, Buffer, Tensor>;

Result<Arrived> read_attachment(std::span<const std::byte> header, Buffer data);

/// Deserializes into `packet`. If only the CAF message cannot be read, it returns that failure and
/// the other fields are valid. Any other failure is `protocol_error`. For a hello from another
/// version of CAF, it reads only the kind and the word.
Result<void> read_packet(std::span<const std::byte> bytes, caf::proxy_registry& proxies,
                         std::vector<Arrived>& attachments, Packet& packet);

/// Deserializes the CAF message of a packet that has no attachments.
Result<void> read_message(std::span<const std::byte> bytes, caf::proxy_registry& proxies,
                          caf::message& message);

}  // namespace ferry::detail
