#pragma once

#include "transports/transport.hpp"
#include "transports/verbs/adapters.hpp"

// Setting up a connection's link, on the first pair of ports that the fabric joins.

namespace ferry::detail::verbs {

Task<LinkResult> dial_link(Adapters& adapters, SetupChannel& channel);
Task<LinkResult> accept_link(Adapters& adapters, SetupChannel& channel);

}  // namespace ferry::detail::verbs
