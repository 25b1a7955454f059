#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/config/settings.hpp"
#include "transports/link.hpp"
#include "transports/setup_channel.hpp"

namespace ferry::detail {

using LinkResult = Result<std::unique_ptr<Link>>;

/// One worker's share of a kind of link.
class Transport : Immovable {
 public:
  virtual ~Transport() = default;

  /// The two halves of setting up a link. The dialler speaks at least once and the acceptor speaks
  /// last. If this pair of peers cannot use the transport, both get `unsupported` with the reason,
  /// and the channel is ready for the next one.
  virtual Task<LinkResult> dial(SetupChannel& channel) = 0;
  virtual Task<LinkResult> accept(SetupChannel& channel) = 0;

  /// Set by its owner, for a failure of its device. It only signals.
  Function<void(const Error&)> on_failure;
};

struct Backend {
  std::string_view name;

  /// The devices that it would use, or why it is unusable on this machine.
  Result<std::vector<std::string>> (*probe)();

  /// `settings` outlives the transport.
  std::shared_ptr<Transport> (*create)(Loop& loop, const Settings& settings);
  /// Whether its data leaves the host by another way than the dialled socket.
  bool bypasses_tls = false;
};

/// Every backend of this build, the preferred one first.
std::span<const Backend> backends();

}  // namespace ferry::detail
