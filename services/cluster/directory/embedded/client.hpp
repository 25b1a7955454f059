#pragma once

#include "services/cluster/directory/backend.hpp"

namespace ferry::detail::directory {

/// `loop` is the worker's.
std::shared_ptr<Backend> make_embedded_client(const Worker& worker, Loop& loop,
                                              std::string address);

}  // namespace ferry::detail::directory
