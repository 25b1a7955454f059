#include "tests/commands/programs.hpp"
#include "tests/gpu/cuda.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

// These programs fill and check their payloads with blocking copies, on their workers.
const std::vector<std::string> may_wait{"STANDIN_CUDA=workers_may_wait"};

}  // namespace

TEST_CASE("ferry perf runs each test on GPU memory") {
  for (const char* link : {"shm", "tcp"}) {
    for (const char* test : {"tag-lat", "tag-bw", "am-lat", "am-bw", "put-lat", "put-bw", "get-bw",
                             "actor-lat", "actor-bw", "call-lat", "call-bw"}) {
      const Outcome outcome =
          run(program("ferry", {"perf", test, "--memory", "CUDA", "--size", "100k", "--iters", "10",
                                "--verify", "--transport", link}),
              may_wait);
      CHECK_MESSAGE(outcome.status == 0, test, ": ", outcome.output);
      check_mentions(outcome.output, "GPU path");
    }
  }
}

TEST_CASE("ferry check tries each GPU and each kind of its memory") {
  const std::string output = output_of(program("ferry", {"check"}), {"FERRY_TRANSPORTS=shm"});
  for (const char* row : {"ok       shm             messages by CUDA IPC             cuda:0",
                          "ok       shm             puts and gets by CUDA IPC        cuda:0",
                          "ok       shm             messages                         pinned",
                          "ok       shm             messages, staged                 managed"})
    check_mentions(output, row);
}

TEST_CASE("ferry info lists the GPUs") {
  check_mentions(output_of(program("ferry", {"info"})), "cuda:0  " + ok(gpu_names()).front());
}

TEST_CASE("the example moves a paged KV cache between two GPU processes") {
  const Outcome outcome = run(program("kv_cache"));
  CHECK_MESSAGE(outcome.status == 0, outcome.output);
  check_mentions(outcome.output, "arrived intact on cuda:0");
  check_mentions(outcome.output, "by CUDA IPC, 0 staged");
}

}  // namespace ferry::testing
