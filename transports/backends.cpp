#include <array>

#include "transports/shm/transport.hpp"
#include "transports/tcp/transport.hpp"
#include "transports/transport.hpp"
#include "transports/verbs/transport.hpp"

namespace ferry::detail {

std::span<const Backend> backends() {
  static const std::array all{shm::backend(), verbs::backend(), tcp::backend()};
  return all;
}

}  // namespace ferry::detail
