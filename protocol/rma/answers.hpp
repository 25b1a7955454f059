#pragma once

#include <list>

#include "protocol/rma/served_region.hpp"
#include "protocol/wire.hpp"
#include "transports/movers.hpp"

namespace ferry::detail {

/// What a responder owes its peer, in order: the bytes of gets, the results of atomics, and `done`
/// frames. A get reads its memory and an atomic takes effect only when its turn comes.
class Answers : Immovable {
 public:
  Answers(Wire& wire, Movers& movers) noexcept : wire_(wire), movers_(movers) {}

  void add_frame(FrameKind kind, std::uint64_t word, Buffer body = {}) noexcept;
  void add_get(std::shared_ptr<IssuedKey> key, ByteRange part) noexcept;
  void add_range_list(std::shared_ptr<IssuedKey> key) noexcept;
  void add_atomic(std::shared_ptr<IssuedKey> key, std::span<std::byte> word,
                  const Atomic& atomic) noexcept;

  /// The last frame of an access has come, so a `done` follows the answers so far.
  void on_access_ended() noexcept { ++ended_; }

  /// Later answers, and the next `done`, wait until `Staging::landed` has reached `count`.
  void wait_for_landing(std::uint64_t count) noexcept { lands_at_ = count; }

  [[nodiscard]] std::size_t size() const noexcept { return queue_.size(); }

  void advance() noexcept;
  void clear() noexcept { queue_.clear(); }

 private:
  /// One frame to send, or the frames of a get's bytes or of a key's list of ranges.
  struct Answer {
    FrameKind kind{};  ///< `atomic` until that is applied, and then `got`.
    std::uint64_t word = 0;
    std::uint64_t lands_at = 0;
    Buffer body = {};

    // For a get, a list or an atomic.
    std::shared_ptr<IssuedKey> key = {};
    ByteRange rest = {};  ///< What is left of a get, as a part of the key.
    std::span<const ByteRange> unlisted = {};
    std::span<std::byte> memory = {};  ///< An atomic's word.
    Atomic atomic = {};
    std::uint64_t before = 0;

    // For those in device memory.
    std::unique_ptr<StagedReader> reader = {};
    std::unique_ptr<Move> update = {};
  };

  Answer& add(FrameKind kind, std::uint64_t word) noexcept;
  void add_done() noexcept;
  bool send(Answer& answer, std::size_t& allowance) noexcept;
  bool send_range_list(Answer& answer, std::size_t& allowance) noexcept;
  bool apply_atomic(Answer& answer, std::size_t& allowance) noexcept;
  void read_ahead() noexcept;
  Part next_bytes(Answer& answer) noexcept;

  Wire& wire_;
  Movers& movers_;
  std::list<Answer> queue_;
  std::uint64_t ended_ = 0;  ///< Accesses whose last frame has come.
  std::uint64_t told_ = 0;   ///< Those that a `done` covers, sent or queued.
  std::uint64_t lands_at_ = 0;
};

}  // namespace ferry::detail
