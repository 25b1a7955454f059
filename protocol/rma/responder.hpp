#pragma once

#include <list>
#include <optional>
#include <unordered_map>

#include "protocol/rma/served_region.hpp"
#include "protocol/wire.hpp"

namespace ferry::detail {

class Responder;

/// A key that a peer has opened.
class OpenKey : public ListNode<OpenKey> {
 public:
  OpenKey(Responder& responder, std::uint32_t slot, std::shared_ptr<IssuedKey> grant,
          const Opened& terms) noexcept;
  ~OpenKey();

  /// No access starts afterwards. A peer that has the memory mapped holds the grant until it has
  /// answered. This may destroy the opening.
  void revoke() noexcept;

 private:
  friend Responder;

  /// Whether the peer goes on reaching the memory until it has forgotten the slot.
  [[nodiscard]] bool is_reached() const noexcept { return lent_ || exposure_; }

  Responder& responder_;
  std::uint32_t slot_;
  std::shared_ptr<IssuedKey> grant_;
  std::optional<std::uint16_t> permit_;
  bool lent_;  ///< The peer can map its GPU memory.
  std::unique_ptr<gpu::Token> token_;
  std::unique_ptr<Registration> exposure_;
};

/// Serves a peer's remote accesses. An access is admitted or denied whole, at its first frame.
class Responder : Immovable {
 public:
  Responder(Wire& wire, SessionHost& host, const Keyring& keys) noexcept
      : wire_(wire), host_(host), keys_(keys) {}

  /// False means that the frame breaks the protocol.
  [[nodiscard]] bool on_request(const FrameHead& head, Part body) noexcept;
  void on_forget(std::uint64_t slot) noexcept;
  void on_nudge(std::uint64_t slot) noexcept;

  /// Where a put belongs, or null if it breaks the protocol.
  [[nodiscard]] std::byte* landing_place(const FrameHead& head) noexcept;

  void advance() noexcept;

  /// `peer_let_go`: the peer has said that it starts no more accesses.
  void end(bool peer_let_go) noexcept;

 private:
  friend OpenKey;

  /// A get's way out of GPU memory, or an atomic's word on its way there and back.
  struct GpuWork {
    std::optional<gpu::Unloader> unloader;
    Slice word;
    gpu::Copy copy;
    std::shared_ptr<void> lock;
    std::optional<std::uint64_t> before;
  };

  /// One frame to send, or for a get the frames of its bytes.
  struct Answer {
    FrameKind kind;  ///< `atomic` until that is applied, and then `got`.
    std::uint64_t word = 0;
    std::shared_ptr<IssuedKey> grant;
    std::span<std::byte> memory;
    Atomic atomic;
    Buffer own_body;
    std::uint64_t loaded_up_to = 0;  ///< It waits until the loader has got there.
    std::unique_ptr<GpuWork> gpu = {};
  };

  void admit(const FrameHead& head) noexcept;
  void deny(const Error& reason) noexcept;
  bool open(std::uint32_t slot, Part body) noexcept;
  std::unique_ptr<Registration> expose(const IssuedKey& grant, const Opened& terms) noexcept;
  bool can_watch_peer();
  bool put(const FrameHead& head, Part body) noexcept;
  bool get(std::uint64_t offset, Part body) noexcept;
  bool atomic(std::uint64_t offset, Part body) noexcept;
  [[nodiscard]] std::byte* reach(std::uint64_t offset, std::uint64_t size,
                                 Rights needed) const noexcept;
  Answer& answer(FrameKind kind, std::uint64_t word = 0) noexcept;
  bool send(Answer& next, std::size_t& sent) noexcept;
  void unload_ahead() noexcept;
  Part next_bytes(Answer& next) noexcept;
  Result<std::optional<std::uint64_t>> perform_on_gpu(Answer& next) noexcept;

  Wire& wire_;
  SessionHost& host_;
  const Keyring& keys_;
  std::unordered_map<std::uint64_t, OpenKey> openings_;
  std::shared_ptr<PeerPresence> presence_;  ///< Set before the peer gets a permit.

  bool in_access_ = false;
  std::shared_ptr<IssuedKey> admitted_;  ///< Null if the access was denied.
  std::uint64_t ended_ = 0;              ///< Accesses whose last frame has come.
  std::uint64_t told_ = 0;               ///< Those that a `done` covers, sent or in `answers_`.
  std::list<Answer> answers_;
  std::uint64_t loaded_up_to_ = 0;  ///< The loader's count behind the last put to GPU memory.
  Scratch scratch_;                 ///< Where a denied put lands.
};

}  // namespace ferry::detail
