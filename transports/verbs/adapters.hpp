#pragma once

#include "transports/verbs/device/port_choice.hpp"
#include "transports/verbs/link.hpp"

namespace ferry::detail::verbs {

/// A worker's devices. Each is opened on first use, so a worker whose peers are all on its host
/// holds none.
class Adapters : Immovable {
 public:
  /// `on_all_failed` is called when the last open device has failed, and only signals.
  Adapters(Loop& loop, const Settings& its_settings,
           Function<void(const Error&)> on_all_failed) noexcept
      : settings(its_settings),
        ports(its_settings),
        loop_(loop),
        on_all_failed_(std::move(on_all_failed)) {}
  ~Adapters() { stop({Errc::closed, "the worker has stopped"}); }

  Result<std::unique_ptr<PairLink>> make_link(const Port& port);

  /// Links that are still open keep what they use, and a device closes with the last of them.
  void stop(const Error& reason) noexcept;
  void restart() noexcept { stopped_.reset(); }
  [[nodiscard]] std::size_t open_count() const noexcept { return open_.size() - failed_.size(); }

  /// Finding that the fabric does not reach a peer takes seconds, so that is remembered for a
  /// while.
  void note_unreachable(const Port& own, const PortAddress& peer, const Error& cause);
  Result<void> check_not_unreachable(const Port& own, const PortAddress& peer);

  const Settings& settings;
  PortChoice ports;

 private:
  Result<std::shared_ptr<Adapter>> open(const std::string& device);

  Loop& loop_;
  Function<void(const Error&)> on_all_failed_;
  std::map<std::string, std::shared_ptr<Adapter>> open_;
  std::set<std::string> failed_;  ///< Of those. They are opened anew on their next use.
  std::map<std::pair<std::string, PortAddress>, std::pair<Error, TimePoint>> unreachable_;
  std::optional<Error> stopped_;
};

}  // namespace ferry::detail::verbs
