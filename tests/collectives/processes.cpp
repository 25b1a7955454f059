// Collectives across processes, and ranks that die.

#include "tests/collectives/job.hpp"

namespace ferry::testing {
namespace {

constexpr Trial small_sum{Collective::all_reduce, small_size};
constexpr Trial large_sum{Collective::all_reduce, large_size};
constexpr Trial only_barrier{Collective::barrier};

void check_lost(const Job& job, const std::vector<int>& survivors, int dead) {
  for (const int rank : survivors)
    check_mentions(fails(job.finish(rank), Errc::peer_lost), "rank " + std::to_string(dead));
}

/// The trial fails on every survivor for lack of `dead`.
void run_without(const Job& job, int dead, const Trial& trial) {
  job.start(job.ranks(), trial);
  check_lost(job, job.ranks(), dead);
}

void check_recovery(Job& job) {
  job.shrink();
  job.run(small_sum);
  job.run({Collective::all_gather, 100 * kib});
}

}  // namespace

TEST_CASE("every collective works across processes") {
  const Job job(3, each_link({{"shm_ring_size", "512K"}}));
  for (const std::size_t bytes : {small_size, medium_size, thinned_when_slow(mib, 100 * kib)}) {
    for (const Trial& trial : every_trial(bytes)) {
      if (!trial.as_buffer && !trial.empty_targets) job.run(trial);
    }
  }
}

TEST_CASE("a rank that has died fails every collective, and the survivors go on without it") {
  Job job(7, {{"transports", "shm"}});
  job.run(only_barrier);
  job.kill(5);
  run_without(job, 5, small_sum);
  for (const Trial& trial : every_trial(medium_size)) run_without(job, 5, trial);
  check_recovery(job);

  job.kill(0);
  run_without(job, 0, large_sum);
  check_recovery(job);

  // The dead rank is a leaf, of which the root needs nothing.
  job.kill(1);
  run_without(job, 1, {Collective::broadcast, small_size, 4});
  check_recovery(job);
}

TEST_CASE("a rank that dies while the others wait for it fails their collectives") {
  Job job(6, {{"transports", "tcp"}});
  for (const auto& [dead, trial] :
       {std::pair{3, small_sum}, std::pair{0, large_sum}, std::pair{2, only_barrier}}) {
    job.run(only_barrier);
    const std::vector<int> survivors = job.ranks(dead);
    job.start(survivors, trial);
    job.start(survivors, small_sum);
    job.kill(dead);
    for (int call = 0; call < 2; ++call) check_lost(job, survivors, dead);
    check_recovery(job);
  }
}

TEST_CASE("a rank that dies in the middle of a large collective fails it on all") {
  Job job(5, shm_and_tcp());
  job.run(only_barrier);
  // Each rank's chunk goes round the ring in more than one batch.
  const Trial trial{Collective::all_reduce, 6 * mib};
  job.kill_midway(2, trial);
  check_lost(job, job.ranks(), 2);
  check_recovery(job);
}

TEST_CASE("a rank that dies after its call leaves nobody waiting") {
  Job job(4);
  job.run(only_barrier);
  const std::vector<int> early = job.ranks(1);
  job.start(early, small_sum);
  job.start(early, large_sum);
  job.kill(2);
  job.start({1}, small_sum);
  job.start({1}, large_sum);
  for (const int rank : job.ranks()) {
    // What the dead rank had sent may be all that the small one needs from it.
    if (const Result<void> status = job.finish(rank); !status)
      check_mentions(fails(status, Errc::peer_lost), "rank 2");
    check_lost(job, {rank}, 2);
  }
  check_recovery(job);
}

TEST_CASE("a rank that dies in shrink is left out of the new group") {
  Job job(7);
  // A leaf that has reported, a rank that has reported for others, and the one that decides.
  for (const int dead : {3, 1, 0}) {
    job.start_shrink(job.ranks(2));
    job.kill(dead);
    check_recovery(job);
  }
}

TEST_CASE("a rank that calls after the others have failed and left learns who died") {
  Job job(6);
  SUBCASE("with connections") { job.run(only_barrier); }
  SUBCASE("before any connection") {}
  // Rank 1 exchanges messages with rank 0 alone.
  job.kill(5);
  const std::vector<int> early = job.ranks(1);
  job.start(early, small_sum);
  for (const int rank : early) {
    check_lost(job, {rank}, 5);
    job.leave(rank);
  }
  run_without(job, 5, small_sum);
  check_recovery(job);
}

TEST_CASE("the survivors of two deaths go on without both") {
  Job job(7);
  job.run(only_barrier);
  job.kill(0);
  job.kill(2);
  job.start(job.ranks(), large_sum);
  for (const int rank : job.ranks()) {
    const std::string message = fails(job.finish(rank), Errc::peer_lost).message();
    CHECK_MESSAGE(
        (message.find("rank 0") != message.npos || message.find("rank 2") != message.npos),
        message);
  }
  check_recovery(job);

  // No collective has told anyone of these.
  job.kill(1);
  job.kill(4);
  check_recovery(job);
}

}  // namespace ferry::testing
