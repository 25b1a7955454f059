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

namespace rails {
class Connector;
}

using LinkResult = Result<std::unique_ptr<Link>>;

/// The loss of something that all users of a transport share, such as its device or its pool.
struct TransportFailure {
  Error cause;
  bool ends_links = true;  ///< False if the connections that exist can go on without it.
};

/// One worker's share of a way to move bytes: its devices, pools and caches. An actor of that
/// worker owns it. Calls are for the worker's thread, and it is ready for use when it has been
/// constructed.
class Transport : Immovable {
 public:
  virtual ~Transport() = default;

  /// Gives up its devices, pools and caches, after a failure or when its worker stops.
  virtual void stop(const Error& reason) noexcept = 0;

  /// Makes it usable again after `stop`. If this fails, it is tried again after a pause.
  virtual Result<void> restart() = 0;

  /// Adds what only this kind of transport knows.
  virtual void describe(TransportStatus& status) const = 0;

  /// `handler` may be called from inside any call of a link, so it must only send a message.
  void set_failure_handler(Function<void(const TransportFailure&)> handler) noexcept {
    on_failure_ = std::move(handler);
  }

 protected:
  /// Asks to be stopped and restarted.
  void fail(const TransportFailure& failure) const {
    if (on_failure_) on_failure_(failure);
  }

 private:
  Function<void(const TransportFailure&)> on_failure_;
};

/// A transport that connections can run on.
class LinkTransport : public Transport {
 public:
  /// The two halves of setting up a link. The dialler speaks at least once and the acceptor speaks
  /// last. If this pair of peers cannot use the transport, both get `unsupported` with the reason,
  /// and the channel is ready for the next one.
  virtual Task<LinkResult> dial(SetupChannel& channel) = 0;
  virtual Task<LinkResult> accept(SetupChannel& channel) = 0;

  /// What makes further rails beside `link`, which is one of its own. Null if it has none to add.
  virtual std::shared_ptr<rails::Connector> rail_connector(Link& /*link*/) { return nullptr; }
};

/// A kind of link in this build.
struct Backend {
  std::string_view name;

  /// The devices that it would use, or why it is unusable on this machine.
  Result<std::vector<std::string>> (*probe)();

  /// `settings` outlives the transport.
  std::shared_ptr<LinkTransport> (*create)(Loop& loop, const Settings& settings);
  /// Whether its data leaves the host by another way than the dialled socket. If so, it is not used
  /// when the `encrypt` option is on.
  bool bypasses_tls;
};

/// Every backend of this build, the preferred one first.
std::span<const Backend> backends();

}  // namespace ferry::detail
