#pragma once

#include "transports/transport.hpp"

namespace ferry::detail::verbs {

#ifdef FERRY_HAS_VERBS
Backend backend();
#else
inline Backend backend() {
  const auto probe = []() -> Result<std::vector<std::string>> {
    return Error(Errc::unsupported, "this build was made without rdma-core");
  };
  return {"verbs", probe, nullptr, false};
}
#endif

}  // namespace ferry::detail::verbs
