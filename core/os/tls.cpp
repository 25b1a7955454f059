#include "core/os/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "core/config/secret.hpp"
#include "core/diagnostics/error.hpp"

namespace ferry::detail {
namespace {

constexpr std::array<unsigned char, 5> key_identity{'f', 'e', 'r', 'r', 'y'};
constexpr const char* suite_name = "TLS_AES_128_GCM_SHA256";
constexpr std::array<unsigned char, 2> suite_number{0x13, 0x01};

/// Ferry offers the first. The others are accepted because a version 1 dialler offers whatever its
/// system prefers.
constexpr const char* key_exchange_groups = "X25519:P-256:P-384:P-521";

Error openssl_error() {
  const char* reason = ::ERR_reason_error_string(::ERR_get_error());
  ::ERR_clear_error();
  return make_error(Errc::system, "cannot set up TLS: {}", reason != nullptr ? reason : "unknown");
}

}  // namespace

struct Tls::Callbacks {
  static SSL_SESSION* session_for(SSL* connection) {
    const auto& key = static_cast<Tls*>(SSL_get_app_data(connection))->credentials_->key_;
    SSL_SESSION* session = ::SSL_SESSION_new();
    if (session != nullptr && ::SSL_SESSION_set1_master_key(session, key.data(), key.size()) == 1 &&
        ::SSL_SESSION_set_cipher(session, ::SSL_CIPHER_find(connection, suite_number.data())) ==
            1 &&
        ::SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) == 1)
      return session;
    ::SSL_SESSION_free(session);
    return nullptr;
  }

  static int offer_key(SSL* connection, const EVP_MD* /*digest*/, const unsigned char** identity,
                       std::size_t* size, SSL_SESSION** session) {
    *identity = key_identity.data();
    *size = key_identity.size();
    *session = session_for(connection);
    return *session != nullptr ? 1 : 0;
  }

  static int find_key(SSL* connection, const unsigned char* /*identity*/, std::size_t /*size*/,
                      SSL_SESSION** session) {
    *session = session_for(connection);
    return *session != nullptr ? 1 : 0;
  }

  // End of file and socket errors look like "try again" to OpenSSL. `attempt` then reports what
  // really happened.
  static int pull(BIO* bio, char* room, std::size_t size, std::size_t* count) {
    Tls& tls = *static_cast<Tls*>(::BIO_get_data(bio));
    BIO_clear_retry_flags(bio);
    tls.last_pull_ = tls.carrier_->pull(std::as_writable_bytes(std::span(room, size)));
    tls.last_errno_ = errno;
    *count = static_cast<std::size_t>(std::max<ssize_t>(tls.last_pull_, 0));
    if (*count > 0) return 1;
    BIO_set_retry_read(bio);
    return 0;
  }

  static int push(BIO* bio, const char* bytes, std::size_t size, std::size_t* count) {
    static_cast<Tls*>(::BIO_get_data(bio))->carrier_->push(std::as_bytes(std::span(bytes, size)));
    *count = size;
    return 1;
  }

  static const BIO_METHOD* method() {
    static const BIO_METHOD* const made = [] {
      BIO_METHOD* method = ::BIO_meth_new(BIO_TYPE_SOURCE_SINK, "ferry");
      if (method == nullptr) return method;
      ::BIO_meth_set_read_ex(method, pull);
      ::BIO_meth_set_write_ex(method, push);
      ::BIO_meth_set_ctrl(method, [](BIO*, int command, long, void*) -> long {
        return command == BIO_CTRL_FLUSH ? 1 : 0;
      });
      return method;
    }();
    return made;
  }
};

Result<std::shared_ptr<const Credentials>> Credentials::from(std::string_view secret) {
  // Its exit handler would free what a worker's thread may still be using.
  ::OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  auto self = std::make_shared<Credentials>();
  self->context_.reset(::SSL_CTX_new(::TLS_method()), ::SSL_CTX_free);
  SSL_CTX* context = self->context_.get();
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
      ::SSL_CTX_set_ciphersuites(context, suite_name) != 1 ||
      ::SSL_CTX_set_num_tickets(context, 0) != 1 ||
      ::EVP_Digest(secret.data(), secret.size(), self->key_.data(), nullptr, ::EVP_sha256(),
                   nullptr) != 1)
    return openssl_error();
  // A system that forbids X25519, as FIPS mode may, keeps its own list.
  if (SSL_CTX_set1_groups_list(context, key_exchange_groups) != 1) ::ERR_clear_error();
  self->mismatch_ =
      "the two sides do not have the same secret: " +
      hidden_part_of(secret).value_or(
          "if they look alike, the other side's may have a byte-order mark or a trailing space");
  ::SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
  // No authority is trusted, so an acceptor cannot show a certificate in place of the secret.
  ::SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  ::SSL_CTX_set_psk_use_session_callback(context, Tls::Callbacks::offer_key);
  ::SSL_CTX_set_psk_find_session_callback(context, Tls::Callbacks::find_key);
  return std::shared_ptr<const Credentials>(std::move(self));
}

Result<std::unique_ptr<Tls>> Tls::create(std::shared_ptr<const Credentials> credentials,
                                         bool dialler) {
  auto self = std::make_unique<Tls>();
  self->connection_.reset(::SSL_new(credentials->context_.get()), ::SSL_free);
  self->credentials_ = std::move(credentials);
  SSL* connection = self->connection_.get();
  const BIO_METHOD* method = Callbacks::method();
  BIO* bio = connection != nullptr && method != nullptr ? ::BIO_new(method) : nullptr;
  if (bio == nullptr) return openssl_error();
  ::BIO_set_data(bio, self.get());
  ::BIO_set_init(bio, 1);
  ::SSL_set_bio(connection, bio, bio);
  SSL_set_app_data(connection, self.get());
  if (dialler) {
    ::SSL_set_connect_state(connection);
  } else {
    ::SSL_set_verify(connection, SSL_VERIFY_NONE, nullptr);
    ::SSL_set_accept_state(connection);
  }
  return self;
}

// The opening is a record's type, version and length, then a handshake message's type and its
// 24-bit length.
bool Tls::is_modest_opening(std::string_view opening) noexcept {
  const auto at = [opening](std::size_t index) {
    return static_cast<unsigned char>(opening[index]);
  };
  return at(0) == SSL3_RT_HANDSHAKE && at(3) * 256 + at(4) >= 4 && at(6) == 0 && at(7) < 32;
}

// OpenSSL's error queue is per thread and shared with the application, so it is left empty.
template <class Call>
ssize_t Tls::attempt(Carrier& carrier, Call call) noexcept {
  carrier_ = &carrier;
  ::ERR_clear_error();
  const int result = call(connection_.get());
  if (result > 0) return result;
  const bool starved = ::SSL_get_error(connection_.get(), result) == SSL_ERROR_WANT_READ;
  ::ERR_clear_error();
  errno = starved ? last_errno_ : EBADMSG;
  return starved ? last_pull_ : -1;
}

ssize_t Tls::handshake(Carrier& carrier) noexcept {
  return attempt(carrier, [](SSL* connection) {
    const int result = ::SSL_do_handshake(connection);
    return result == 1 ? ::SSL_session_reused(connection) : result;
  });
}

ssize_t Tls::read(Carrier& carrier, std::span<std::byte> room) noexcept {
  return attempt(carrier, [room](SSL* connection) {
    return ::SSL_read(connection, room.data(),
                      static_cast<int>(std::min(room.size(), largest_record)));
  });
}

ssize_t Tls::write(Carrier& carrier, std::span<const std::byte> bytes) noexcept {
  if (bytes.empty()) return 0;
  // The key update goes out ahead of these bytes. If OpenSSL refuses it now, the next write asks
  // again.
  if (records_written_ >= records_per_key &&
      ::SSL_key_update(connection_.get(), SSL_KEY_UPDATE_NOT_REQUESTED) == 1)
    records_written_ = 0;
  records_written_ += (bytes.size() + largest_record - 1) / largest_record;
  return attempt(carrier, [bytes](SSL* connection) {
    return ::SSL_write(connection, bytes.data(), static_cast<int>(bytes.size()));
  });
}

bool Tls::has_rest() const noexcept { return ::SSL_pending(connection_.get()) > 0; }

}  // namespace ferry::detail
