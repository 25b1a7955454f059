#include <fmt/core.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "ferry/ferry.hpp"
#include "tools/ferry/commands.hpp"
#include "tools/ferry/dial.hpp"

namespace ferry::tools {
namespace {

using namespace std::chrono_literals;

/// In microseconds, ascending. A flush is answered by Ferry itself, so any listener will do.
Task<Result<std::vector<double>>> time_flushes(const Endpoint& peer, std::size_t count) {
  std::vector<double> trips(count);
  for (double& trip : trips) {
    const auto start = std::chrono::steady_clock::now();
    FERRY_CO_TRY(co_await peer.flush().timeout(10s));
    trip =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(trips);
  co_return trips;
}

void print_ping_json(const EndpointInfo& info, const std::vector<double>& trips) {
  nlohmann::ordered_json result{
      {"peer", info.peer_address},
      {"transport", info.transport},
      {"mover", info.mover},
      {"passed_over", nlohmann::ordered_json::object()},
      {"authenticated", info.authenticated},
      {"encrypted", info.encrypted},
      {"round_trip_us",
       {{"min", trips.front()}, {"p50", trips[trips.size() / 2]}, {"max", trips.back()}}}};
  for (const PassedOver& other : info.passed_over) result["passed_over"][other.name] = other.reason;
  std::cout << result.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
}

}  // namespace

Result<void> run_ping(const PingArguments& arguments) {
  Config config = config_to_dial();
  if (arguments.transport) config.set("transports", *arguments.transport);
  FERRY_TRY(const Context context, Context::create(config));
  FERRY_TRY(const Worker worker, context.local_worker());
  FERRY_TRY(const Endpoint peer, dial_either(worker, arguments.address));
  FERRY_TRY(const EndpointInfo info, peer.describe().wait());
  FERRY_TRY(const auto trips, worker.block_on(time_flushes(peer, arguments.count)));
  if (arguments.json) {
    print_ping_json(info, trips);
  } else {
    std::cout << to_string(info)
              << fmt::format("round trip: min {:.1f} us, median {:.1f} us, max {:.1f} us, of {}\n",
                             trips.front(), trips[trips.size() / 2], trips.back(), trips.size());
  }
  return {};
}

}  // namespace ferry::tools
