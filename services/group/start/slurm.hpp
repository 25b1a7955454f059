#pragma once

#include <optional>
#include <string>

#include "ferry/result.hpp"

// What srun tells a task in its variables.

namespace ferry::detail {

struct SlurmStep {
  std::string id;             ///< "job.step"
  const char* size_variable;  ///< The one that holds the number of tasks.
};

/// The job step that this process is a task of. A batch script and the shell of `salloc` have a
/// rank and a number of tasks too, but no other task runs beside them, so they are in none.
std::optional<SlurmStep> find_slurm_step();

struct NodeList {
  std::string first;  ///< It runs task 0.
  bool has_more = false;
};

/// The step's nodes, from a list such as "gpu[08-11,20],login1".
Result<NodeList> read_slurm_nodes();

}  // namespace ferry::detail
