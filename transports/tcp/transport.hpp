#pragma once

#include "transports/transport.hpp"

// The tcp transport's entry in the list of backends.

namespace ferry::detail::tcp {

Backend backend();

}  // namespace ferry::detail::tcp
