#pragma once

#include <set>

#include "core/runtime/waits.hpp"
#include "transports/verbs/device/completion_channel.hpp"
#include "transports/verbs/device/receive_pool.hpp"
#include "transports/verbs/device/registration_cache.hpp"

namespace ferry::detail::verbs {

/// One worker's use of one device. Its links keep it. It ends them when the device fails, or when
/// their port has been down for `heartbeat_timeout`.
class Adapter final : FdWatch {
 public:
  class User {
   public:
    [[nodiscard]] virtual std::uint8_t port_number() const noexcept = 0;
    /// Must only note the failure.
    virtual void on_adapter_failure(const Error& cause) noexcept = 0;

   protected:
    ~User() = default;
  };

  /// The size of the memory that peers' probes write to: the largest MTU.
  static constexpr std::size_t probe_size = 4096;

  static Result<std::shared_ptr<Adapter>> open(Loop& loop, const std::string& device,
                                               const Settings& settings);

  Adapter(Loop& its_loop, const Settings& its_settings) noexcept
      : loop(its_loop), settings(its_settings), outage_alarm_([this] { end_outages(); }) {}
  ~Adapter();

  /// A pool with room for one more link.
  Result<std::shared_ptr<ReceivePool>> admit_link();
  [[nodiscard]] RemoteKey probe_key() const noexcept { return probe_target_.region->remote_key(); }

  Loop& loop;
  const Settings& settings;
  std::shared_ptr<Domain> domain;
  std::shared_ptr<CompletionChannel> channel;
  std::shared_ptr<RegistrationCache> registrations;
  std::set<User*> users;
  /// Called once, when the device itself has failed. It only signals.
  Function<void(const Error&)> on_failure;

 private:
  std::size_t on_events(std::uint32_t events) noexcept override;
  void end_outages() noexcept;

  OwnMemory probe_target_;
  std::weak_ptr<ReceivePool> pool_;
  std::map<int, TimePoint> outages_;  ///< When each port that is down is given up.
  Alarm outage_alarm_;
};

}  // namespace ferry::detail::verbs
