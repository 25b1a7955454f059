#pragma once

#include "tools/bench/rows.hpp"

namespace ferry::bench {

/// Collectives of two ranks beside Open MPI's. Their time is that of one whole operation.
std::vector<Row> collective_rows();

/// Empty if the build found no Open MPI.
std::string open_mpi_version();

}  // namespace ferry::bench
