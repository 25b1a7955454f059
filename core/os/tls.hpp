#pragma once

#include <sys/types.h>

#include <array>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "ferry/detail/list.hpp"
#include "ferry/result.hpp"

// NOLINTBEGIN(readability-identifier-naming)
struct bio_st;
struct ssl_ctx_st;
struct ssl_st;
// NOLINTEND(readability-identifier-naming)

// TLS 1.3 with a pre-shared key and an ephemeral key exchange. There are no certificates.

namespace ferry::detail {

/// A shared secret, ready for use. Any thread.
class Credentials : Immovable {
 public:
  static Result<std::shared_ptr<const Credentials>> from(std::string_view secret);

  /// The error for a peer that has not proved this secret, with the likely cause.
  [[nodiscard]] Error mismatch() const { return {Errc::unauthorized, mismatch_}; }

 private:
  friend class Tls;

  std::shared_ptr<ssl_ctx_st> context_;
  std::array<unsigned char, 32> key_{};
  std::string mismatch_;
};

/// One side of a TLS connection. It never reads past the current record, so the socket can carry
/// plain bytes once the handshake is over.
class Tls : Immovable {
 public:
  static constexpr std::size_t largest_record = std::size_t{16} << 10;

  /// A direction changes its key after this many records. RFC 8446, section 5.5, allows AES-GCM
  /// 2^24.5.
  static constexpr std::size_t records_per_key = std::size_t{1} << 16;

  /// The byte stream that carries the TLS records.
  class Carrier {
   public:
    /// As `recv` on a non-blocking socket.
    virtual ssize_t pull(std::span<std::byte> room) noexcept = 0;
    virtual void push(std::span<const std::byte> bytes) noexcept = 0;

   protected:
    ~Carrier() = default;
  };

  static Result<std::unique_ptr<Tls>> create(std::shared_ptr<const Credentials> credentials,
                                             bool dialler);

  /// Whether the first bytes from a dialler start a hello of a sane size. OpenSSL would allocate
  /// whatever size they state.
  static constexpr std::size_t opening_size = 9;
  static bool is_modest_opening(std::string_view opening) noexcept;

  // These three are like `recv`. An `errno` of EBADMSG means that TLS itself has failed.

  /// Returns more than 0 once both sides have proved the secret.
  ssize_t handshake(Carrier& carrier) noexcept;
  /// Reads from at most one record.
  ssize_t read(Carrier& carrier, std::span<std::byte> room) noexcept;
  /// Encrypts all of `bytes`, and pushes them to the carrier.
  ssize_t write(Carrier& carrier, std::span<const std::byte> bytes) noexcept;

  /// Whether some of the last record is unread.
  [[nodiscard]] bool has_rest() const noexcept;

 private:
  struct Callbacks;
  friend Credentials;

  template <class Call>
  ssize_t attempt(Carrier& carrier, Call call) noexcept;

  std::shared_ptr<const Credentials> credentials_;
  std::shared_ptr<ssl_st> connection_;
  Carrier* carrier_ = nullptr;
  ssize_t last_pull_ = 0;
  int last_errno_ = 0;
  std::size_t records_written_ = 0;  ///< With the current key.
};

}  // namespace ferry::detail
