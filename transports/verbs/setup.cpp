#include "transports/verbs/setup.hpp"

#include <algorithm>

#include "transports/setup_steps.hpp"

// Four steps make an attempt: the dialler's terms, the acceptor's, and from each in that order the
// news that the fabric has carried a write to the other. If both have sent an `Extension`, the
// dialler follows a failed attempt with the next one, or declines.

namespace ferry::detail::verbs {
namespace {

constexpr int most_attempts = 8;

/// It follows the terms, or the acceptor's reason for declining.
struct Extension {
  RemoteKey probe_target;
  std::uint64_t ports_left;  ///< That the acceptor has yet to try with this port of the dialler's.
};

struct FirstStep {
  Result<PairTerms> terms;
  std::optional<Extension> extension;
};

Task<Result<FirstStep>> receive_first_step(SetupChannel& channel) {
  FERRY_CO_TRY(const std::string message, co_await channel.receive());
  std::string_view rest = message;
  std::string reason;
  PairTerms terms{};
  if (!take_field(rest, reason) || (reason.empty() && !take_field(rest, terms)))
    co_return malformed_setup_message();
  FirstStep step{terms, {}};
  if (!reason.empty()) step.terms = Error(Errc::unsupported, printable(reason));
  if (Extension extension{}; take_field(rest, extension)) step.extension = extension;
  co_return step;
}

RemoteKey probe_target_in(const FirstStep& step) {
  return step.extension ? step.extension->probe_target : RemoteKey();
}

/// Sends this side's news. `connected` is the outcome of connecting the queue pair.
Task<Result<void>> probe_and_tell(Adapters& adapters, SetupChannel& channel, PairLink& link,
                                  const FirstStep& peer, Result<void> connected) {
  if (connected) connected = co_await link.try_fabric(probe_target_in(peer));
  if (!connected) adapters.note_unreachable(link.port(), peer.terms->port, connected.error());
  const Result<std::uint8_t> news =
      connected ? Result<std::uint8_t>(std::uint8_t{1}) : connected.error();
  co_return co_await send_step(channel, news);
}

/// `answer` gets the acceptor's extension, if it sends one.
Task<Result<void>> dial_once(Adapters& adapters, SetupChannel& channel, PairLink& link,
                             std::optional<Extension>& answer) {
  const std::string offer =
      pack(std::string_view(), link.terms(), Extension{link.probe_target(), 0});
  FERRY_CO_TRY(co_await channel.send(offer));
  FERRY_CO_TRY(const FirstStep peer, co_await receive_first_step(channel));
  answer = peer.extension;
  FERRY_CO_TRY(const PairTerms terms, peer.terms);
  const Result<void> connected =
      adapters.check_not_unreachable(link.port(), terms.port).and_then([&] {
        return link.connect(terms);
      });
  FERRY_CO_TRY(co_await probe_and_tell(adapters, channel, link, peer, connected));
  FERRY_CO_TRY(co_await receive_step<std::uint8_t>(channel));
  co_return {};
}

/// The acceptor's record of the attempts so far.
class Pairing {
 public:
  /// The ports that have not been tried with `peer`, the most promising first.
  [[nodiscard]] std::vector<Port> untried(std::vector<Port> ports, const PortAddress& peer) const {
    std::erase_if(ports, [&](const Port& port) {
      return port.address.is_ethernet != peer.is_ethernet ||
             std::ranges::count(tried_, Pair(port.name(), peer)) > 0;
    });
    const std::vector<Port> ranked = ports;
    std::ranges::sort(ports, {}, [&](const Port& port) {
      return std::tuple(!port.address.shares_subnet_with(peer),
                        std::ranges::count(tried_, port.name(), &Pair::first),
                        std::ranges::find(ranked, port.name(), &Port::name) - ranked.begin());
    });
    return ports;
  }
  void note(const Port& port, const PortAddress& peer) { tried_.emplace_back(port.name(), peer); }

 private:
  using Pair = std::pair<std::string, PortAddress>;
  std::vector<Pair> tried_;
};

Task<LinkResult> accept_once(Adapters& adapters, SetupChannel& channel, const FirstStep& peer,
                             Pairing& pairing) {
  const PairTerms& terms = *peer.terms;
  Extension extension{};
  const auto connect = [&]() -> Result<std::unique_ptr<PairLink>> {
    FERRY_TRY(const auto all, adapters.ports.for_links());
    const std::vector<Port> ports = pairing.untried(all, terms.port);
    if (ports.empty())
      return Error(Errc::unsupported, "one side is on InfiniBand and the other on Ethernet");
    extension.ports_left = ports.size() - 1;
    pairing.note(ports.front(), terms.port);
    FERRY_TRY(adapters.check_not_unreachable(ports.front(), terms.port));
    FERRY_TRY(auto made, adapters.make_link(ports.front()));
    const auto connected = made->connect(terms);
    if (!connected) adapters.note_unreachable(made->port(), terms.port, connected.error());
    FERRY_TRY(connected);
    extension.probe_target = made->probe_target();
    return made;
  };
  auto link = connect();
  const std::string answer = link ? pack(std::string_view(), (*link)->terms(), extension)
                                  : pack(link.error().message(), extension);
  FERRY_CO_TRY(co_await channel.send(answer));
  if (!link) co_return Error(Errc::unsupported, link.error().message());
  FERRY_CO_TRY(co_await receive_step<std::uint8_t>(channel));
  const Result<void> connected;
  FERRY_CO_TRY(co_await probe_and_tell(adapters, channel, **link, peer, connected));
  co_return std::move(*link);
}

}  // namespace

Task<LinkResult> dial_link(Adapters& adapters, SetupChannel& channel) {
  // The other transports need time too.
  const TimePoint last_start = Clock::now() + adapters.settings.connect_timeout / 2;
  const auto listed = adapters.ports.for_links();
  std::vector<Port> ports = listed ? *listed : std::vector<Port>();
  std::vector<std::string> reasons;
  if (!listed) reasons.push_back(listed.error().message());
  for (int attempts = 0; !ports.empty() && attempts < most_attempts;) {
    if (attempts > 0 && Clock::now() > last_start) break;
    const Port port = ports.front();
    ports.erase(ports.begin());
    auto link = adapters.make_link(port);
    Result<void> outcome = link ? Result<void>() : link.error();
    if (link) {
      ++attempts;
      std::optional<Extension> answer;
      outcome = co_await dial_once(adapters, channel, **link, answer);
      if (outcome) co_return std::move(*link);
      if (!answer || outcome.error().code() != Errc::unsupported) co_return outcome.error();
      if (answer->ports_left > 0) ports.push_back(port);
    }
    reasons.push_back((listed->size() > 1 ? port.name() + ": " : "") + outcome.error().message());
  }
  const Result<PairTerms> declined = Error(Errc::unsupported, joined(reasons, "; "));
  FERRY_CO_TRY(co_await send_step(channel, declined));
  co_return declined.error();
}

Task<LinkResult> accept_link(Adapters& adapters, SetupChannel& channel) {
  Pairing pairing;
  for (int attempts = 0; attempts <= most_attempts; ++attempts) {
    FERRY_CO_TRY(const FirstStep peer, co_await receive_first_step(channel));
    FERRY_CO_TRY(peer.terms);
    auto link = co_await accept_once(adapters, channel, peer, pairing);
    if (link || !peer.extension || link.error().code() != Errc::unsupported)
      co_return std::move(link);
  }
  co_return malformed_setup_message();
}

}  // namespace ferry::detail::verbs
