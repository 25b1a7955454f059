#pragma once

#include <array>
#include <optional>
#include <string>

#include "services/cluster/directory/backend.hpp"
#include "services/cluster/directory/etcd/json.hpp"

namespace ferry::detail::directory {

/// How one cluster's entries are stored in etcd. With a secret, values are encrypted and
/// authenticated, so that access to etcd is not enough to read an address or to pose as a member.
class Keyspace {
 public:
  static Result<Keyspace> create(const std::string& prefix, std::string_view secret);

  /// These give base64.
  [[nodiscard]] std::string stored_key(std::string_view key) const;
  [[nodiscard]] Result<std::string> stored_value(std::string_view key,
                                                 std::string_view value) const;

  /// The fields of a request for every key that comes after `key`; for all, if that is empty.
  [[nodiscard]] Json range_after(std::string_view key) const;

  /// These read one of etcd's key-value objects. An entry that was written with another secret is
  /// `unauthorized`, and one that Ferry did not write is `protocol_error`.
  [[nodiscard]] std::string key_of(const Json& stored) const;
  [[nodiscard]] Result<Entry> entry_of(const Json& stored) const;

 private:
  using CipherKey = std::array<unsigned char, 32>;

  std::string prefix_;
  std::optional<CipherKey> cipher_key_;
};

}  // namespace ferry::detail::directory
