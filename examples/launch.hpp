#pragma once

// For the examples with a group: starts the ranks when no launcher has.

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <ferry/ferry.hpp>
#include <string>

#include "child.hpp"

inline bool has_launcher() {
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  return is_set("RANK") || is_set("PMIX_RANK") || is_set("SLURM_STEP_ID");
}

inline std::string unused_port() {
  const auto context = ferry::Context::create().expect("start ferry");
  const auto worker = context.local_worker().expect("make a local worker");
  const std::string address = worker.listen("127.0.0.1:0").wait().expect("listen").address();
  return address.substr(address.rfind(':') + 1);
}

/// Does what torchrun would: tells each process its rank, and where the ranks meet.
inline int launch(int size) {
  ::setenv("MASTER_PORT", unused_port().c_str(), 1);
  ::setenv("MASTER_ADDR", "127.0.0.1", 1);
  ::setenv("WORLD_SIZE", std::to_string(size).c_str(), 1);
  ::setenv("LOCAL_WORLD_SIZE", std::to_string(size).c_str(), 1);
  std::deque<Child> ranks;
  for (int rank = 0; rank < size; ++rank) {
    ::setenv("RANK", std::to_string(rank).c_str(), 1);
    ranks.emplace_back();
  }
  return std::ranges::all_of(ranks, &Child::wait) ? 0 : 1;
}
