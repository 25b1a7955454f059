#include "tools/ferry/check/runner.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <nlohmann/json.hpp>

#include "ferry/ferry.hpp"
#include "tools/ferry/dial.hpp"
#include "tools/process/process.hpp"

namespace ferry::tools::checking {
namespace {

using namespace std::chrono_literals;
using Json = nlohmann::json;

constexpr std::chrono::milliseconds longest_welcome_wait = 2s;

Result<std::string> start_peer(std::optional<Process>& peer) {
  peer.emplace(std::vector<std::string>{own_program(), "check", "--listen", "127.0.0.1:0"});
  const std::string line = peer->read_line().value_or("");
  if (!line.starts_with(listening_line)) return Error(Errc::system, "its peer did not start");
  return line.substr(listening_line.size());
}

/// Whether the link cannot exist between these two, so that nothing is wrong.
bool is_out_of_reach(const Error& error, const Context& context) {
  const bool is_shm = std::ranges::any_of(context.settings(), [](const Setting& each) {
    return each.name == "transports" && each.value == "shm";
  });
  return error.code() == Errc::unsupported &&
         (is_shm || error.message().find("no transport in common") != std::string::npos);
}

Result<Outcome> run_here(const Request& request, const std::string& given, unsigned seconds) {
  std::optional<Process> own_peer;
  FERRY_TRY(const std::string address, given.empty() ? start_peer(own_peer) : given);
  FERRY_TRY(const Context context, Context::create(config_for_checks()));
  FERRY_TRY(const Worker worker, context.local_worker());
  const auto peer = dial_either(worker, address);
  if (!peer) {
    const bool is_expected = !own_peer && is_out_of_reach(peer.error(), context);
    return Outcome{is_expected ? Status::skipped : Status::failed,
                   peer.error().message(),
                   {},
                   peer.error().code() == Errc::invalid_argument};
  }
  if (request.traffic == Traffic::round_trips) {
    FERRY_TRY(const Measurement measured, time_round_trips(*peer));
    return Outcome{Status::ok, {}, measured};
  }
  const auto welcome_wait =
      std::min(longest_welcome_wait, std::chrono::milliseconds(seconds * 500));
  const auto welcome = peer->recv(welcome_tag).timeout(own_peer ? 1h : welcome_wait).wait();
  if (!welcome) return Outcome{Status::skipped, std::string(no_server)};
  const auto driven = drive_transfers(*peer, request);
  if (!driven && driven.error().message().starts_with("at the peer: CUDA is unusable"))
    return Outcome{Status::skipped, driven.error().message()};
  FERRY_TRY(const Measurement measured, driven);
  return Outcome{measured.why_not_on_path.empty() ? Status::ok : Status::slow,
                 measured.why_not_on_path, measured};
}

}  // namespace

// A payload that is fetched before its receive has been posted goes to the host.
Config config_for_checks() {
  Config config = config_to_dial();
  config.set("fetch_grace", "10s");
  return config;
}

Outcome run_in_child(const Check& check, const std::string& address, unsigned seconds) {
  const Request& request = check.request;
  const Json order{request.traffic, request.memory, request.path, request.gpu};
  std::vector<std::string> command{own_program(), "check",     "--as-child",
                                   order.dump(),  "--timeout", std::to_string(seconds)};
  if (!address.empty()) command.insert(command.end(), {"--", address});
  Process child(command, {check.environment});
  const Json said = Json::parse(child.read_line().value_or(""), nullptr, false);
  if (said.is_array()) return {said.at(0), said.at(1), {said.at(2), said.at(3)}, said.at(4)};
  const int code = child.wait();
  return {Status::failed, code == 128 + SIGALRM
                              ? fmt::format("it did not end by the deadline of {} s", seconds)
                              : fmt::format("its process ended with status {}", code)};
}

Result<void> run_as_child(const std::string& order, const std::string& address, unsigned seconds) {
  ::alarm(seconds);
  const Json fields = Json::parse(order);
  const auto ran =
      run_here({fields.at(0), fields.at(1), fields.at(2), fields.at(3)}, address, seconds);
  const Outcome outcome = ran ? *ran : Outcome{Status::failed, ran.error().message()};
  const Json said{outcome.status, outcome.reason, outcome.measured.round_trip_us,
                  outcome.measured.mib_per_s, outcome.is_bad_usage};
  std::cout << said.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
  return {};
}

}  // namespace ferry::tools::checking
