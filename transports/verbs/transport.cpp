#include "transports/verbs/transport.hpp"

#include "transports/setup_steps.hpp"
#include "transports/verbs/link.hpp"

// Four steps set a link up: the dialler's terms, the acceptor's, and from each in that order the
// news that the fabric has carried a write to the other.

namespace ferry::detail::verbs {
namespace {

class PairTransport final : public LinkTransport {
 public:
  PairTransport(Loop& loop, const Settings& settings) noexcept : loop_(loop), settings_(settings) {}

  Task<LinkResult> dial(SetupChannel& channel) override {
    auto link = make_link();
    const Result<PairTerms> own = link ? Result<PairTerms>((*link)->terms()) : link.error();
    FERRY_CO_TRY(co_await send_step(channel, own));
    FERRY_CO_TRY(const PairTerms peer, co_await receive_step<PairTerms>(channel));
    Result<void> reached = (*link)->connect(peer);
    if (reached) reached = co_await (*link)->try_fabric();
    const Result<std::uint8_t> news = news_of(reached);
    FERRY_CO_TRY(co_await send_step(channel, news));
    FERRY_CO_TRY(co_await receive_step<std::uint8_t>(channel));
    co_return std::move(*link);
  }

  Task<LinkResult> accept(SetupChannel& channel) override {
    FERRY_CO_TRY(const PairTerms peer, co_await receive_step<PairTerms>(channel));
    auto link = make_link();
    const Result<void> connected = link ? (*link)->connect(peer) : link.error();
    const Result<PairTerms> own =
        connected ? Result<PairTerms>((*link)->terms()) : connected.error();
    FERRY_CO_TRY(co_await send_step(channel, own));
    FERRY_CO_TRY(co_await receive_step<std::uint8_t>(channel));
    const Result<void> reached = co_await (*link)->try_fabric();
    const Result<std::uint8_t> news = news_of(reached);
    FERRY_CO_TRY(co_await send_step(channel, news));
    co_return std::move(*link);
  }

  // Links that are still open keep what they use, and the device closes with the last of them.
  void stop(const Error& reason) noexcept override {
    stopped_ = reason;
    watch_.reset();
    channel_.reset();
    pool_.reset();
  }

  Result<void> restart() override {
    stopped_.reset();
    return {};
  }

  void describe(TransportStatus& status) const override {
    status.counters["devices_open"] = channel_ ? 1 : 0;
  }

 private:
  static Result<std::uint8_t> news_of(const Result<void>& reached) {
    return reached ? Result<std::uint8_t>(std::uint8_t{1}) : reached.error();
  }

  // On first use, so that a worker whose peers are all on its host holds no device.
  Result<void> open() {
    if (stopped_) return *stopped_;
    if (channel_) return {};
    FERRY_TRY(const auto domain, Domain::open(settings_));
    auto watch =
        std::make_unique<DeviceWatch>(domain, [this](const Error& cause) { fail({cause}); });
    FERRY_TRY(watch->start(loop_));
    FERRY_TRY(channel_, CompletionChannel::open(loop_, domain));
    watch_ = std::move(watch);
    return {};
  }

  Result<std::unique_ptr<PairLink>> make_link() {
    FERRY_TRY(open());
    FERRY_TRY(const Port port, choose_port(*channel_->domain->device, settings_));
    watch_->port = port.number;
    auto pool = pool_.lock();
    while (!pool || !pool->admit()) {
      FERRY_TRY(pool, ReceivePool::create(channel_->domain, settings_.verbs_shared_receives));
    }
    pool_ = pool;
    return PairLink::create(channel_, std::move(pool), port);
  }

  Loop& loop_;
  const Settings& settings_;
  std::shared_ptr<CompletionChannel> channel_;
  std::unique_ptr<DeviceWatch> watch_;
  std::weak_ptr<ReceivePool> pool_;
  std::optional<Error> stopped_;
};

std::shared_ptr<LinkTransport> make_transport(Loop& loop, const Settings& settings) {
  return std::make_shared<PairTransport>(loop, settings);
}

}  // namespace

Backend backend() { return {"verbs", active_ports, make_transport, true}; }

}  // namespace ferry::detail::verbs
