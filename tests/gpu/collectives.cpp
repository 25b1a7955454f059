#include "tests/support/collectives.hpp"

#include "tests/gpu/cuda.hpp"

namespace ferry::testing {
namespace {

/// The ranks whose bit is set in `on_gpu` have their data there.
std::vector<RankCall> start_on_gpus(const Ranks& ranks, const Trial& trial, unsigned on_gpu) {
  std::vector<RankCall> calls;
  calls.reserve(ranks.groups.size());
  for (const Group& group : ranks.groups)
    calls.emplace_back(group, trial, ((on_gpu >> group.rank()) & 1U) != 0 ? gpu() : Device());
  return calls;
}

}  // namespace

TEST_CASE("collectives that only move data work on GPU memory, on all ranks or on some") {
  const Ranks ranks(3, shm_and_tcp());
  for (const std::size_t bytes : {small_size, medium_size, large_size}) {
    for (const Trial& trial : every_trial(bytes)) {
      if (reduces(trial.collective) || (trial.as_buffer && bytes != small_size)) continue;
      for (const unsigned on_gpu : {0b111U, 0b010U, 0b101U})
        finish_all(start_on_gpus(ranks, trial, on_gpu));
    }
  }
}

TEST_CASE("reducing GPU memory is unsupported on every rank") {
  const Ranks ranks(3);
  for (const std::size_t bytes : {small_size, large_size}) {
    for (const Trial& trial : every_trial(bytes)) {
      if (!reduces(trial.collective)) continue;
      for (const unsigned on_gpu : {0b111U, 0b100U}) {
        for (RankCall& call : start_on_gpus(ranks, trial, on_gpu))
          check_mentions(fails(call.finish(), Errc::unsupported), "GPU");
      }
    }
  }
  check_usable(ranks.groups);
}

}  // namespace ferry::testing
