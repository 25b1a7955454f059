#pragma once

#include <cstring>

#include "ferry/tag.hpp"
#include "transports/frame.hpp"

// The kinds of frame, which the protocol and the movers share; docs/wire-format.md has the rules.
// Each side numbers its messages from 0 in the order that it sends or announces them, and other
// frames name a message by that number.

namespace ferry::detail {

enum class FrameKind : std::uint8_t {
  // From a message's sender.
  eager = 1,           ///< Plus the tag's scope. channel, word: the tag. Body: the payload.
  eager_labelled = 8,  ///< channel, word: the tag. Body: `LabelFields`, the header, the payload.
  announce,            ///< channel, word: the tag. Body: `Announcement`, `LabelFields`, the header.
  chunk,               ///< word: the message. Body: the next part of its payload.
  revoke,              ///< word: the message, which its sender has cancelled.
  flush,               ///< word: a count of flushes.
  close,               ///< No more messages follow.
  abort,
  // From its receiver.
  fetch,    ///< word: the message to be sent. Body: how many bytes, as 64 bits,
            ///< and a `TargetDescriptor`.
  taken,    ///< word: the message, which was pulled.
  decline,  ///< word: the message, which will not be taken. Body: `Refusal`; a failure if rejected.
  credit,   ///< word: the largest payload that may be pushed. Body: `Credit`.
  ack,      ///< word: the last flush seen. Body: `Ack`.

  // Remote memory; see protocol/rma/memory_frames.hpp.
  open,
  put,
  get,
  atomic,
  forget,
  nudge,
  got,
  done,
  denied,
  revoked,

  // Between movers; see mover.hpp.
  offer_piece,  ///< word: a message that was fetched. Body: `PieceOffer`, in place of its next
                ///< chunks.
  copied,    ///< word: that message. Body: 8 bits, 1 if the piece was pulled and 0 to have it sent.
  unmap,     ///< word: the buffer id of an `IpcDescriptor`.
  unmapped,  ///< word: that buffer id.
  placed,  ///< word: a message. Body: how many of its next bytes were written in place, as 64 bits.
  help,    ///< word: a message that is being pulled from its end. Chunks go from its start until
           ///< `taken`.

  // From version 2.
  lane_request,   ///< word: a lane that needs credit. Body: a number for this request, as 64 bits.
  lane_credit,    ///< word: that lane. Body: `LaneCredit`.
  lane_release,   ///< word: a lane. Its sender gives up the lane's credit, and what is on its way.
  credit_return,  ///< Body: the `Credit` that an idle sender gives back.
  ping,
  pong,

  /// Kinds from here to `last_optional` are skipped by a side that does not know them.
  first_optional = 96,
  // Rails; see transports/rails/. A rail's id is its index, plus 256 times the number of the
  // attempt.
  rail_offer = 112,   ///< Body: what its sender has for more rails.
  rail_setup,         ///< word: a rail's id. Body: a message of its connector.
  rail_down,          ///< word: that id. Body: why, as text.
  rail_probe,         ///< word: a number. Body: 8 bits, 1 in the answer.
  stripe,             ///< channel: the message's low half. word: the offset. Body: the bytes.
  stripe_key,         ///< word: a message. Body: its target's `RemoteKey` on this rail.
  stripes_written,    ///< word: how many stripes this rail has written by RDMA. Body: their bytes.
  stripe_ack,         ///< word: how many stripes have arrived on this rail.
  cancel_call = 120,  ///< word: a call that its caller has given up. Body: why, as an `Errc`.
  stream_window,      ///< word: a call's stream. Body: the total cost that may be sent, as 64 bits.
  stop_stream,        ///< word: a stream of requests that the handler no longer reads.
  last_optional = 127,
};

constexpr FrameHead make_head(FrameKind kind, std::uint64_t word, std::size_t size = 0,
                              Channel channel = {}) noexcept {
  return {static_cast<std::uint32_t>(size) & 0xff'ffffU, static_cast<std::uint8_t>(kind),
          channel.number(), word};
}

/// Set in the kind of an eager frame or an announcement that has used its lane's credit.
inline constexpr unsigned paid_by_lane = 0x80;

/// Whether the frame is a whole message.
constexpr bool is_eager(FrameHead head) noexcept {
  return (head.kind & (paid_by_lane - 1)) <= static_cast<unsigned>(FrameKind::eager_labelled);
}

/// Reads `fields` off the front of `body`. False if that is too short.
template <class Fields>
[[nodiscard]] bool take_fields(Part& body, Fields& fields) noexcept {
  if (body.size() < sizeof fields) return false;
  std::memcpy(&fields, body.data(), sizeof fields);
  body = body.subspan(sizeof fields);
  return true;
}

/// False if `body` is not the size of a `Body`.
template <class Body>
[[nodiscard]] bool read_body(std::span<const std::byte> body, Body& fields) noexcept {
  if (body.size() != sizeof fields) return false;
  std::memcpy(&fields, body.data(), sizeof fields);
  return true;
}

}  // namespace ferry::detail
