#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ferry/description.hpp"
#include "transports/descriptors.hpp"
#include "transports/device_memory.hpp"
#include "transports/move.hpp"
#include "transports/region_sharing.hpp"

namespace ferry::detail {

/// What a mover needs from its connection. None of these calls back into the mover.
class MoverHost {
 public:
  [[nodiscard]] virtual FrameWriter& link() const noexcept = 0;

  /// These two send a whole frame, or nothing. After a refusal, a turn comes when there is room.
  virtual bool try_send(FrameHead head, Part body) noexcept = 0;
  virtual bool try_send_parts(FrameHead head, std::span<const Part> parts) noexcept = 0;

  /// Sends a small frame, which waits for room ahead of all later ones if the link is full.
  virtual void send_control(FrameKind kind, std::uint64_t word, Part body) = 0;

  /// Whether the peer skips frames of the optional kinds that it does not know. A peer with wire
  /// version 1 ends the connection instead, so a mover with frames of its own must then decline.
  [[nodiscard]] virtual bool allows_optional_frames() const noexcept = 0;

  /// Asks for a turn, in which the movers and their moves are advanced.
  virtual void request_turn() noexcept = 0;

  /// Ends the connection in its next turn, for a transfer that has failed part-way.
  virtual void fail(const Error& cause) noexcept = 0;

 protected:
  ~MoverHost() = default;
};

/// Bytes of message number `message` that the receiver has asked for.
struct PieceOrder {
  std::uint64_t message;
  const Slice& memory;
  std::uint64_t offset;  ///< Of `memory`, in the payload.
  const TargetDescriptor& target;
  std::span<const Part> more = {};  ///< Parts that follow `memory`, in `Movers::stream` alone.
  std::string why_declined = {};    ///< A mover that declines can leave its reason for the next.
  /// The payload's later pieces, which are ready too. See `PieceSend::later_pieces`.
  std::span<const Slice> following = {};
};

/// A remote access whose bounds and rights have been checked.
struct AccessOrder {
  enum class Verb : std::uint8_t { open, put, get, atomic };

  Verb verb;
  ImportedRegion& region;
  /// The local side. No range is empty. An atomic has one, which takes the word's old value.
  std::byte* local;
  std::span<const Transfer> ranges;
  /// The atomic itself, or the signal that follows a put or a get.
  const std::optional<Atomic>& atomic;
  std::uint64_t atomic_offset;
  const Slice& memory;                ///< All of the local side, with its storage.
  const std::shared_ptr<void>& hold;  ///< To be kept while a device writes the local side.
  std::string why_declined = {};
};

/// The part of a region that a peer has just opened, and will name by `slot`.
struct ExportOrder {
  std::uint32_t slot;
  const Slice& memory;  ///< It has its storage only if it is device memory.
  const OpenRequest& request;
  PermitTable& permits;
  bool has_range_list = false;  ///< If so, `memory` is the extent of the key's ranges.
  Slice region = {};            ///< All of it, with its storage if that is known.
};

/// One way to carry bulk data between the two sides of one connection, on that connection's thread.
///
/// The protocol asks its movers in the order of their priority, and the first that accepts does the
/// work. Returning null declines, and is the default, so a mover overrides only the paths that it
/// has. Nothing here waits: accepted work is an object that the protocol advances; see move.hpp.
class Mover : Immovable {
 public:
  /// The kinds of memory on this side that a mover is asked about.
  enum class Carries : std::uint8_t { host_memory, device_memory, any_memory };

  struct Traits {
    std::string_view name;
    int priority;  ///< The highest is asked first. Only chunks have 0, and they never decline.
    Carries carries;
    bool uses_remote_keys = false;  ///< Unless some mover does, a `RemoteKey` breaks the protocol.
    /// Whether its accesses follow `ImportedRegion::ranges`. If not, it is not asked about a key
    /// that has such a list.
    bool follows_range_lists = false;
  };

  explicit Mover(const Traits& its_traits) noexcept : traits(its_traits) {}
  virtual ~Mover() = default;

  // A message that the receiver pulls. The sender's offer travels in the announcement.

  /// `storage` is the payload's, if that is known. Sets `descriptor` only if it accepts.
  virtual std::unique_ptr<Offer> offer(Part /*payload*/, Storage* /*storage*/,
                                       OfferDescriptor& /*descriptor*/) noexcept {
    return nullptr;
  }

  /// Makes the offered memory this side's own, for a receive that brings no buffer.
  virtual std::optional<Buffer> adopt(const OfferDescriptor& /*offer*/,
                                      std::uint64_t /*size*/) noexcept {
    return std::nullopt;
  }

  /// Once this has accepted, `Offer::withdraw` must fail at the sender.
  virtual std::unique_ptr<Pull> pull(std::uint64_t /*message*/, const OfferDescriptor& /*offer*/,
                                     std::span<std::byte> /*target*/) noexcept {
    return nullptr;
  }

  // A message that the receiver fetches. The fetch describes its target, and the sender sends it.

  /// A mover that declines may still fill in `descriptor`.
  virtual std::unique_ptr<MemoryExport> export_target(std::uint64_t /*message*/,
                                                      const Slice& /*target*/,
                                                      TargetDescriptor& /*descriptor*/) noexcept {
    return nullptr;
  }

  /// Whether this could write to that target itself. A payload in host memory that no mover could
  /// is streamed in chunks, without `send_piece` being asked.
  [[nodiscard]] virtual bool can_write(std::uint64_t /*message*/,
                                       const TargetDescriptor& /*target*/) const noexcept {
    return false;
  }

  /// Whether a payload of that size should wait for its fetch, and not be pushed as chunks.
  [[nodiscard]] virtual bool wants_fetch(std::uint64_t /*size*/) const noexcept { return false; }

  virtual std::unique_ptr<PieceSend> send_piece(PieceOrder& /*order*/) noexcept { return nullptr; }

  /// The receiver's half of a `PieceSend` that has sent `offer_piece`. The first piece belongs at
  /// `offset`.
  virtual std::unique_ptr<Pull> pull_piece(std::span<const PieceOffer> /*offers*/,
                                           const Slice& /*target*/,
                                           std::size_t /*offset*/) noexcept {
    return nullptr;
  }

  // Remote memory. An access that every mover declines is sent in frames, and served by the owner.

  /// At the owner. A mover that declines may still fill in `terms`, to say why.
  virtual std::unique_ptr<MemoryExport> export_region(const ExportOrder& /*order*/,
                                                      Opened& /*terms*/) noexcept {
    return nullptr;
  }

  /// At the initiator, when the terms have come. True if accesses from host memory will be direct.
  /// Otherwise it may set `why_served`.
  virtual bool import_region(ImportedRegion& /*region*/, std::string& /*why_served*/) noexcept {
    return false;
  }

  virtual std::unique_ptr<DirectAccess> access(AccessOrder& /*order*/) noexcept { return nullptr; }

  /// Not null for the mover that lets frames carry device memory.
  virtual Staging* staging() noexcept { return nullptr; }

  // The connection.

  /// Called once, before any of the above.
  void start(MoverHost& host) noexcept { host_ = &host; }

  /// Called at the start of each turn.
  virtual void advance() noexcept {}

  /// A frame that the protocol does not know. A new mover takes an unused optional kind.
  enum class Heard : std::uint8_t { not_mine, accepted, malformed };
  virtual Heard on_frame(const FrameHead& /*head*/, Part /*body*/) noexcept {
    return Heard::not_mine;
  }

  /// Where the body of such a frame belongs; see `FrameSink`.
  virtual std::byte* landing_place(const FrameHead& /*head*/) noexcept { return nullptr; }

  /// The link has just been closed, and transfers are about to end. Afterwards nothing of this
  /// mover's own touches their memory.
  virtual void disconnect() noexcept {}

  /// The link is closed. Only `describe` is called afterwards.
  virtual void end() noexcept {}

  /// Called from the lowest priority up, so a better mover can overwrite what it finds.
  virtual void describe(EndpointInfo& /*info*/) const {}

  const Traits traits;

 protected:
  [[nodiscard]] MoverHost& host() const noexcept { return *host_; }

 private:
  MoverHost* host_ = nullptr;
};

using MoverList = std::vector<std::shared_ptr<Mover>>;

}  // namespace ferry::detail
