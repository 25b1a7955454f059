#pragma once

#include <future>
#include <string>

#include "tools/soak/ledger.hpp"

namespace ferry::soak {

/// One life's membership of the cluster, in a context of its own: it offers a singleton, makes
/// requests, publishes and subscribes, and checks what it sees. After `stop_sending` it waits for
/// the cluster to work again and then sets `settled`. It leaves and returns after `stop_serving`.
void run_member(Ledger& ledger, std::uint32_t life, const std::string& directory,
                std::promise<void> settled);

/// Hosts the directory until it is killed.
void run_directory(const std::string& address);

}  // namespace ferry::soak
