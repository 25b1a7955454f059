#pragma once

#include <sys/socket.h>

#include <string>
#include <string_view>
#include <vector>

#include "core/runtime/loop.hpp"
#include "ferry/future.hpp"

// Socket addresses: parsing, printing and name lookup.

namespace ferry::detail {

/// An IPv4, IPv6 or Unix address, as the kernel takes it.
struct SocketAddress {
  /// A leading "@" stands for the abstract namespace.
  static Result<SocketAddress> unix_path(std::string_view path);

  [[nodiscard]] const sockaddr* get() const noexcept {
    return reinterpret_cast<const sockaddr*>(&storage);
  }
  sockaddr* get() noexcept { return reinterpret_cast<sockaddr*>(&storage); }
  [[nodiscard]] int family() const noexcept { return storage.ss_family; }

  /// Whether only this host can reach it.
  [[nodiscard]] bool is_local() const noexcept;

  /// The file of a Unix address; empty for every other kind.
  [[nodiscard]] std::string file() const;

  /// In the form that `resolve` reads.
  [[nodiscard]] std::string to_string() const;

  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
};

/// Like `resolve`, but without a lookup: for a host name it gives an empty list.
Result<std::vector<SocketAddress>> parse_numeric(std::string_view text);

/// Any thread. The addresses, at least one, that "host:port", "[v6]:port" or "unix:/path" stands
/// for. A name is looked up on a thread of its own, because that can block for seconds.
Future<std::vector<SocketAddress>> resolve(Loop& loop, std::string_view text);

}  // namespace ferry::detail
