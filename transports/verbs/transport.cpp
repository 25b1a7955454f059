#include "transports/verbs/transport.hpp"

#include "transports/verbs/rail_connector.hpp"
#include "transports/verbs/setup.hpp"

namespace ferry::detail::verbs {
namespace {

class PairTransport final : public LinkTransport {
 public:
  PairTransport(Loop& loop, const Settings& settings)
      : adapters_(std::make_shared<Adapters>(loop, settings,
                                             [this](const Error& cause) { fail({cause}); })) {}

  Task<LinkResult> dial(SetupChannel& channel) override { return dial_link(*adapters_, channel); }
  Task<LinkResult> accept(SetupChannel& channel) override {
    return accept_link(*adapters_, channel);
  }

  std::shared_ptr<rails::Connector> rail_connector(Link& link) override {
    return make_rail_connector(adapters_, static_cast<PairLink&>(link).port());
  }

  void stop(const Error& reason) noexcept override { adapters_->stop(reason); }

  Result<void> restart() override {
    adapters_->restart();
    return {};
  }

  void describe(TransportStatus& status) const override {
    status.counters["devices_open"] = adapters_->open_count();
  }

 private:
  std::shared_ptr<Adapters> adapters_;
};

std::shared_ptr<LinkTransport> make_transport(Loop& loop, const Settings& settings) {
  return std::make_shared<PairTransport>(loop, settings);
}

}  // namespace

Backend backend() { return {"verbs", active_ports, make_transport, true}; }

}  // namespace ferry::detail::verbs
