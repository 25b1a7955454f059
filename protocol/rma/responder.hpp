#pragma once

#include <unordered_map>

#include "protocol/rma/answers.hpp"

namespace ferry::detail {

class Responder;

/// A key that a peer has opened. It is in its `IssuedKey`'s list until that is revoked.
class OpenKey : public ListNode<OpenKey> {
 public:
  OpenKey(Responder& responder, std::uint32_t slot, std::shared_ptr<IssuedKey> key,
          std::unique_ptr<MemoryExport> exported) noexcept;
  ~OpenKey() { unlink(); }

  /// No access starts afterwards. A peer that can use the memory by itself holds the key until it
  /// has answered with `forget`. For any other peer, this destroys the object.
  void revoke() noexcept;

 private:
  friend Responder;

  Responder& responder_;
  std::uint32_t slot_;
  std::shared_ptr<IssuedKey> key_;
  std::unique_ptr<MemoryExport> export_;  ///< Null if all of the peer's accesses are served.
};

/// Serves a peer's remote accesses. An access is admitted or denied whole, at its first frame.
class Responder : Immovable {
 public:
  Responder(Wire& wire, Movers& movers, const Keyring& keys) noexcept
      : wire_(wire), movers_(movers), keys_(keys), answers_(wire, movers) {}

  /// False means that the frame breaks the protocol.
  [[nodiscard]] bool on_request(const FrameHead& head, Part body) noexcept;
  void on_forget(std::uint64_t slot) noexcept { open_keys_.erase(slot); }
  void on_nudge(std::uint64_t slot) noexcept;

  /// Where a put belongs, or null if it breaks the protocol.
  [[nodiscard]] std::byte* landing_place(const FrameHead& head) noexcept;

  void advance() noexcept { answers_.advance(); }

  /// `peer_has_stopped`: the peer has said that it starts no more accesses.
  void end(bool peer_has_stopped) noexcept;

 private:
  friend OpenKey;

  void admit(const FrameHead& head) noexcept;
  void deny(const Error& reason) noexcept;
  bool open(std::uint32_t slot, Part body) noexcept;
  void grant_open(std::uint32_t slot, const std::shared_ptr<IssuedKey>& key,
                  const OpenRequest& request) noexcept;
  bool put(const FrameHead& head, Part body) noexcept;
  bool get(std::uint64_t offset, Part body) noexcept;
  bool atomic(std::uint64_t offset, Part body) noexcept;
  [[nodiscard]] bool permits(ByteRange part, Rights needed) const noexcept;

  Wire& wire_;
  Movers& movers_;
  const Keyring& keys_;
  std::unordered_map<std::uint64_t, OpenKey> open_keys_;  ///< By slot.
  Answers answers_;

  bool in_access_ = false;
  std::shared_ptr<IssuedKey> admitted_;  ///< Null if the access was denied.
  Scratch scratch_;                      ///< Where a put lands that is denied, or spans ranges.
};

}  // namespace ferry::detail
