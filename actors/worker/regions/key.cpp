#include "actors/worker/regions/key.hpp"

#include "core/memory/buffer.hpp"
#include "core/memory/checksum.hpp"
#include "core/memory/fields.hpp"

namespace ferry {
namespace detail {
namespace {

constexpr std::array<char, 4> magic{'F', 'R', 'K', 1};

}  // namespace

RegionKey key_for(const Nonce& secret) {
  std::string bytes = pack(magic, secret);
  append_field(bytes, checksum(bytes));
  RegionKey key;
  copy_bytes(Access::state(key).data(), ByteSpan(bytes).get());
  return key;
}

Result<Nonce> secret_of(const RegionKey& key) {
  Nonce secret{};
  std::memcpy(secret.data(), key.bytes().data() + magic.size(), sizeof secret);
  if (key != key_for(secret)) return Error(Errc::invalid_argument, "the region key is damaged");
  return secret;
}

}  // namespace detail

Result<RegionKey> RegionKey::from_bytes(ByteSpan bytes) {
  RegionKey key;
  if (bytes.get().size() != key.state_.size()) {
    return detail::make_error(Errc::invalid_argument, "a region key has {} bytes, not {}",
                              key.state_.size(), bytes.get().size());
  }
  detail::copy_bytes(key.state_.data(), bytes.get());
  FERRY_TRY(detail::secret_of(key));
  return key;
}

}  // namespace ferry
