#include <fmt/core.h>
#include <sched.h>

#include <iostream>

#include "tools/ferry/interruptions.hpp"
#include "tools/ferry/perf_tests.hpp"
#include "tools/process/process.hpp"

namespace ferry::tools {
namespace {

/// How the worker runs between clients.
struct Rest {
  IdleMode mode;
  cpu_set_t cores;
};

Task<Result<void>> run_plan(const Context& context, const Endpoint& client) {
  FERRY_CO_TRY(const Message message, co_await client.recv(plan_tag));
  FERRY_CO_TRY(const Plan plan, message.data.as<Plan>());
  FERRY_CO_TRY(check(plan));
  if (is_collective(plan.test))
    co_return Error(Errc::invalid_argument, "a server takes no part in collectives");
  if (plan.server_core != Plan::any_core && !pin_to_core(plan.server_core)) {
    co_return Error(Errc::invalid_argument,
                    fmt::format("--cpus: there is no core {} to use", plan.server_core));
  }
  client.worker().set_idle_mode(plan.progress);
  co_return co_await follow(context, client, plan);
}

Task<void> serve(const Context& context, Endpoint client, Rest rest) {
  const auto outcome = co_await run_plan(context, client);
  client.worker().set_idle_mode(rest.mode);
  ::sched_setaffinity(0, sizeof rest.cores, &rest.cores);
  // If these fail, the client is gone, and there is nobody to tell.
  const std::string report = outcome ? "" : to_string(outcome.error());
  static_cast<void>(co_await client.send_copy(outcome_tag, report));
  static_cast<void>(co_await std::move(client).close());
}

}  // namespace

Result<void> run_perf_server(const PerfArguments& arguments) {
  const Interruptions interruptions;
  FERRY_TRY(const Context context, Context::create(config_from(arguments)));
  FERRY_TRY(const Worker worker, context.spawn_worker());
  Rest rest{idle_mode_of(context), {}};
  ::sched_getaffinity(0, sizeof rest.cores, &rest.cores);
  const auto handler = [&context, rest](Endpoint client) {
    return serve(context, std::move(client), rest);
  };
  FERRY_TRY(const Listener listener, worker.listen(arguments.listen.value_or(""), handler).wait());
  std::cout << "listening on " << listener.address() << '\n' << std::flush;

  interruptions.wait();
  return {};
}

}  // namespace ferry::tools
