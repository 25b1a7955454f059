#pragma once

#include "transports/transport.hpp"

namespace ferry::detail::tcp {

Backend backend();

}  // namespace ferry::detail::tcp
