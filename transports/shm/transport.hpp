#pragma once

#include "transports/transport.hpp"

namespace ferry::detail::shm {

Backend backend();

}  // namespace ferry::detail::shm
