#pragma once

#include "transports/rail_connector.hpp"
#include "transports/verbs/adapters.hpp"

namespace ferry::detail::verbs {

/// Makes a queue pair on each of the worker's other ports, beside a link on `main`. Their terms go
/// over that link. Null if there are no such ports.
std::shared_ptr<rails::Connector> make_rail_connector(std::shared_ptr<Adapters> adapters,
                                                      const Port& main);

}  // namespace ferry::detail::verbs
