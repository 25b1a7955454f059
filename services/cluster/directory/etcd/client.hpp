#pragma once

#include "core/config/settings.hpp"
#include "services/cluster/directory/backend.hpp"

namespace ferry::detail::directory {

/// In a build without libcurl or nlohmann-json, it is `unsupported`.
Result<std::shared_ptr<Backend>> make_etcd_client(Loop& loop, std::string_view address,
                                                  const EtcdOptions& options,
                                                  const Settings& settings);

}  // namespace ferry::detail::directory
