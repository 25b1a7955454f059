#pragma once

#include <string>
#include <vector>

#include "tools/bench/rows.hpp"

// The cases that need a cluster, which `ferry-bench-cluster` runs.

namespace ferry::bench {

/// A case that has a target in place of a peer.
struct ClusterRow {
  std::string name;
  std::vector<std::string> arguments;
};

std::vector<ClusterRow> cluster_rows();
void print_cluster_table(const std::vector<ClusterRow>& rows);

/// Remote requests beside Erlang's.
std::vector<Row> request_rows();

/// Empty if Erlang is not installed, or was not when this program was built.
std::string erlang_version();

}  // namespace ferry::bench
