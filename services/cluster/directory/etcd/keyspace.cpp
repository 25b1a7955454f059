#include "services/cluster/directory/etcd/keyspace.hpp"

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "core/diagnostics/text.hpp"
#include "core/memory/fields.hpp"
#include "core/os/random.hpp"
#include "ferry/try.hpp"

namespace ferry::detail::directory {
namespace {

/// It follows the prefix. So the keys under "/a/" do not take in those under "/a/b/".
constexpr std::string_view layout_mark = "v1:";

constexpr std::string_view plain_mark = "plain:";
/// AES-256-GCM: a random nonce, the encrypted value and the tag. The tag covers the key too.
constexpr std::string_view encrypted_mark = "aes-gcm:";
constexpr std::size_t nonce_bytes = 12;
constexpr std::size_t tag_bytes = 16;

const unsigned char* as_unsigned(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

/// Encrypts `data` in place and fills in `tag`, or decrypts it and checks `tag`.
bool run_cipher(bool encrypts, const unsigned char* key, std::string_view nonce,
                std::string_view covered, std::string& data, std::string& tag) {
  const std::unique_ptr<EVP_CIPHER_CTX, decltype(&::EVP_CIPHER_CTX_free)> owner(
      ::EVP_CIPHER_CTX_new(), ::EVP_CIPHER_CTX_free);
  EVP_CIPHER_CTX* cipher = owner.get();
  auto* bytes = reinterpret_cast<unsigned char*>(data.data());
  int size = 0;
  const auto move_tag = [&](int direction) {
    return ::EVP_CIPHER_CTX_ctrl(cipher, direction, tag_bytes, tag.data()) == 1;
  };
  return cipher != nullptr &&
         ::EVP_CipherInit_ex(cipher, ::EVP_aes_256_gcm(), nullptr, key, as_unsigned(nonce),
                             encrypts ? 1 : 0) == 1 &&
         ::EVP_CipherUpdate(cipher, nullptr, &size, as_unsigned(covered),
                            static_cast<int>(covered.size())) == 1 &&
         ::EVP_CipherUpdate(cipher, bytes, &size, bytes, static_cast<int>(data.size())) == 1 &&
         (encrypts || move_tag(EVP_CTRL_GCM_SET_TAG)) &&
         ::EVP_CipherFinal_ex(cipher, bytes + size, &size) == 1 &&
         (!encrypts || move_tag(EVP_CTRL_GCM_GET_TAG));
}

}  // namespace

Result<Keyspace> Keyspace::create(const std::string& prefix, std::string_view secret) {
  Keyspace keyspace;
  keyspace.prefix_ = prefix + std::string(layout_mark);
  constexpr std::string_view purpose = "ferry etcd values 1";
  if (!secret.empty() &&
      ::HMAC(::EVP_sha256(), secret.data(), static_cast<int>(secret.size()), as_unsigned(purpose),
             purpose.size(), keyspace.cipher_key_.emplace().data(), nullptr) == nullptr)
    return Error(Errc::system, "OpenSSL cannot derive a key from the secret");
  return keyspace;
}

std::string Keyspace::stored_key(std::string_view key) const {
  return base64(prefix_ + std::string(key));
}

Result<std::string> Keyspace::stored_value(std::string_view key, std::string_view value) const {
  std::string data(value);
  if (!cipher_key_) return base64(std::string(plain_mark) + data);
  FERRY_TRY(const Nonce random, make_nonce());
  const std::string nonce = pack(random).substr(0, nonce_bytes);
  std::string tag(tag_bytes, '\0');
  if (!run_cipher(true, cipher_key_->data(), nonce, prefix_ + std::string(key), data, tag))
    return Error(Errc::system, "OpenSSL cannot encrypt a value");
  return base64(std::string(encrypted_mark) + nonce + data + tag);
}

Json Keyspace::range_after(std::string_view key) const {
  std::string end = prefix_;
  ++end.back();
  return {{"key", stored_key(std::string(key) + '\0')}, {"range_end", base64(end)}};
}

std::string Keyspace::key_of(const Json& stored) const {
  const std::string key = decoded(stored, "key");
  return key.starts_with(prefix_) ? key.substr(prefix_.size()) : "";
}

Result<Entry> Keyspace::entry_of(const Json& stored) const {
  Entry entry{key_of(stored), decoded(stored, "value"),
              static_cast<LeaseId>(number(stored, "lease")),
              static_cast<Revision>(number(stored, "create_revision"))};
  const auto refuse = [&](Errc code, std::string_view how) {
    return make_error(code, "etcd's key {} was {}", in_quotes(prefix_ + entry.key), how);
  };
  std::string& data = entry.value;
  if (data.starts_with(plain_mark) && !entry.key.empty()) {
    if (cipher_key_)
      return refuse(Errc::unauthorized, "written without a secret, and this side has one");
    data.erase(0, plain_mark.size());
    return entry;
  }
  if (!data.starts_with(encrypted_mark) ||
      data.size() < encrypted_mark.size() + nonce_bytes + tag_bytes)
    return refuse(Errc::protocol_error, "not written by Ferry");
  if (!cipher_key_)
    return refuse(Errc::unauthorized, "written with a secret, and this side has none");
  const std::string nonce = data.substr(encrypted_mark.size(), nonce_bytes);
  std::string tag = data.substr(data.size() - tag_bytes);
  data.resize(data.size() - tag_bytes);
  data.erase(0, encrypted_mark.size() + nonce_bytes);
  if (!run_cipher(false, cipher_key_->data(), nonce, prefix_ + entry.key, data, tag))
    return refuse(Errc::unauthorized, "written with a secret that differs from this side's");
  return entry;
}

}  // namespace ferry::detail::directory
