#include "transports/verbs/rail_connector.hpp"

#include <algorithm>

#include "core/gpu/storage.hpp"
#include "transports/setup_channel.hpp"

namespace ferry::detail::verbs {
namespace {

struct ListedPort {
  std::string name;
  PortAddress address;
};

/// Pairs the dialler's ports with the acceptor's: first those of one subnet and one name, since
/// clusters wire equal adapters to one switch. Returns their indices.
std::vector<std::pair<std::size_t, std::size_t>> pair_up(const std::vector<ListedPort>& dialler,
                                                         const std::vector<ListedPort>& acceptor) {
  using Pair = std::pair<std::size_t, std::size_t>;
  std::vector<Pair> pairs;
  for (int wanted = 3; wanted >= 0; --wanted) {
    for (std::size_t first = 0; first < dialler.size(); ++first) {
      for (std::size_t second = 0; second < acceptor.size(); ++second) {
        const ListedPort& one = dialler[first];
        const ListedPort& other = acceptor[second];
        const int fit = (one.address.shares_subnet_with(other.address) ? 2 : 0) +
                        (one.name == other.name ? 1 : 0);
        if (fit == wanted && one.address.is_ethernet == other.address.is_ethernet &&
            std::ranges::count(pairs, first, &Pair::first) == 0 &&
            std::ranges::count(pairs, second, &Pair::second) == 0)
          pairs.emplace_back(first, second);
      }
    }
  }
  return pairs;
}

class PairConnector final : public rails::Connector {
 public:
  PairConnector(std::shared_ptr<Adapters> adapters, const Port& main, std::vector<Port> others)
      : Connector({"verbs", std::size_t{1} << 20}),
        adapters_(std::move(adapters)),
        offered_(std::move(others)),
        rails_{main} {
    if (offered_.size() >= rails::most_rails) offered_.resize(rails::most_rails - 1);
  }

  [[nodiscard]] std::string offer() const override {
    std::string body;
    for (const Port& port : offered_) body += pack(port.name(), port.address);
    return body;
  }

  Result<std::size_t> agree(std::string_view offer, bool is_dialler) override {
    std::vector<ListedPort> own;
    own.reserve(offered_.size());
    for (const Port& port : offered_) own.push_back({port.name(), port.address});
    std::vector<ListedPort> peer;
    for (ListedPort port{}; peer.size() < rails::most_rails && take_field(offer, port.name) &&
                            take_field(offer, port.address);)
      peer.push_back(port);
    for (const auto& [first, second] : is_dialler ? pair_up(own, peer) : pair_up(peer, own))
      rails_.push_back(offered_[is_dialler ? first : second]);
    if (rails_.size() > 1) return rails_.size();
    return Error(Errc::unsupported, "the peer's other RDMA ports have another link layer");
  }

  [[nodiscard]] std::string path(std::size_t rail) const override { return rails_[rail].name(); }

  [[nodiscard]] int distance(std::size_t rail, const Slice& memory) const override {
    if (memory.kind() != MemoryKind::device) return 0;
    return adapters_->ports.distance_to_gpu(rails_[rail].device, gpu::place_of(memory).device);
  }

  // Each side sends its terms, says that it has connected, and says that its probe got through.
  Task<Result<rails::NewRail>> connect(std::size_t rail, bool /*is_dialler*/,
                                       rails::SetupMessages& peer) override {
    FERRY_CO_TRY(auto link, adapters_->make_link(rails_[rail]));
    peer.send(pack(link->terms(), link->probe_target()));
    FERRY_CO_TRY(const std::string message, co_await peer.receive());
    PairTerms terms{};
    RemoteKey probe_target;
    if (!unpack(message, terms, probe_target)) co_return malformed_setup_message();
    FERRY_CO_TRY(link->connect(terms));
    peer.send({});
    FERRY_CO_TRY(co_await peer.receive());
    FERRY_CO_TRY(co_await link->try_fabric(probe_target));
    peer.send({});
    FERRY_CO_TRY(co_await peer.receive());
    rails::NewRail made{std::move(link), Fd()};
    co_return std::move(made);
  }

 private:
  std::shared_ptr<Adapters> adapters_;
  std::vector<Port> offered_;
  std::vector<Port> rails_;  ///< This side's port for each rail.
};

}  // namespace

std::shared_ptr<rails::Connector> make_rail_connector(std::shared_ptr<Adapters> adapters,
                                                      const Port& main) {
  std::vector<Port> others = adapters->ports.for_rails(main);
  if (others.empty()) return nullptr;
  return std::make_shared<PairConnector>(std::move(adapters), main, std::move(others));
}

}  // namespace ferry::detail::verbs
