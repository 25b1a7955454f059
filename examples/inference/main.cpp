// A disaggregated inference service: a router, decode processes and a prefill process. With no
// arguments it starts them all, and shows them at work.

#include <sys/prctl.h>

#include <csignal>
#include <iostream>

#include "methods.hpp"

namespace {

constexpr const char* usage = R"(usage: inference
       inference prefill ADDRESS
       inference decode ADDRESS PREFILL_ADDRESS
       inference router ADDRESS DECODE_ADDRESS...
)";

/// Serves until the process is killed, or its parent ends.
inference::Status serve(const std::string& role, const std::string& address,
                        const std::vector<std::string>& others) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  FERRY_TRY(const auto context, ferry::Context::create());
  FERRY_TRY(const auto worker, context.local_worker());
  if (role == "prefill") FERRY_TRY(inference::serve_prefill(worker));
  if (role == "decode") inference::serve_decode(worker, address, others.front());
  if (role == "router") inference::serve_router(worker, others);
  const auto keep_open = [](ferry::Endpoint peer) { std::move(peer).detach(); };
  FERRY_TRY(const ferry::Listener listener, worker.listen(address, keep_open).wait());
  return worker.sleep(std::chrono::years::max()).wait();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string role = argc > 1 ? argv[1] : "";
  const bool is_valid = argc == 1 || (role == "prefill" && argc == 3) ||
                        (role == "decode" && argc == 4) || (role == "router" && argc >= 4);
  if (!is_valid) {
    std::cerr << usage;
    return 2;
  }
  const auto outcome =
      argc == 1 ? inference::run_demo() : serve(role, argv[2], {argv + 3, argv + argc});
  if (!outcome) std::cerr << "inference: " << outcome.error() << '\n';
  return outcome ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << "inference: " << failure.what() << '\n';
  return 1;
}
