#include "ferry/connection_request.hpp"

#include "actors/endpoint/connecting/connecting.hpp"

namespace ferry {

using namespace detail;

ConnectionRequest::~ConnectionRequest() {
  if (state_) reject_incoming(*state_, {Errc::refused, "the listener did not accept it"});
}

std::string ConnectionRequest::peer_address() const {
  return live(state_, "ConnectionRequest").peer_address;
}

std::string ConnectionRequest::greeting() const {
  return live(state_, "ConnectionRequest").peer.greeting;
}

Future<Endpoint> ConnectionRequest::accept() && {
  const auto worker = live(state_, "ConnectionRequest").worker;
  auto explain = [context = "cannot accept " +
                            peer_address()](Result<Endpoint> outcome) -> Result<Endpoint> {
    if (outcome) return outcome;
    return outcome.error().within(context);
  };
  return spawn(worker->loop(), accept_incoming, std::move(state_))
      .named("the end of a handshake")
      .timeout(worker->context().settings().connect_timeout)
      .then(std::move(explain));
}

void ConnectionRequest::reject(std::string_view reason) && {
  const auto incoming = std::move(state_);
  reject_incoming(live(incoming, "ConnectionRequest"), {Errc::refused, std::string(reason)});
}

}  // namespace ferry
