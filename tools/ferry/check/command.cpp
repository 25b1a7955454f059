#include <fmt/format.h>

#include <iostream>
#include <nlohmann/json.hpp>
#include <set>

#include "ferry/ferry.hpp"
#include "tools/ferry/check/advice.hpp"
#include "tools/ferry/check/runner.hpp"
#include "tools/ferry/commands.hpp"
#include "tools/ferry/table.hpp"

namespace ferry::tools {
namespace {

using checking::Check;
using checking::Status;

constexpr std::array status_names{"ok", "slow", "failed", "skipped"};

struct CheckRow {
  [[nodiscard]] const char* status() const {
    return status_names.at(static_cast<std::size_t>(outcome.status));
  }
  [[nodiscard]] std::string advice() const {
    const bool needs_it = outcome.status == Status::slow || outcome.status == Status::failed;
    return needs_it ? checking::advice_for(what, outcome.reason, outcome.status == Status::slow)
                    : "";
  }

  Check what;
  checking::Outcome outcome;
};

void print_row(const CheckRow& row) {
  const checking::Measurement& measured = row.outcome.measured;
  const std::string figure =
      measured.mib_per_s > 0       ? fmt::format("{:.0f} MiB/s", measured.mib_per_s)
      : measured.round_trip_us > 0 ? fmt::format("{:.1f} us", measured.round_trip_us)
                                   : "";
  std::string line = fmt::format("{:<8} {:<15} {:<32} {:<8} {}", row.status(), row.what.link,
                                 row.what.name, row.what.memory_name(), figure);
  line.erase(line.find_last_not_of(' ') + 1);
  std::cout << escaped(line) << '\n';
  if (!row.outcome.reason.empty()) std::cout << "         " << escaped(row.outcome.reason) << '\n';
  if (!row.advice().empty()) std::cout << "         To mend it, " << row.advice() << ".\n";
  std::cout << std::flush;
}

nlohmann::ordered_json json_of(const CheckRow& row) {
  using Json = nlohmann::ordered_json;
  const auto unless_empty = [](const std::string& text) {
    return text.empty() ? Json() : Json(text);
  };
  const auto unless_0 = [](double figure) { return figure > 0 ? Json(figure) : Json(); };
  return {{"link", row.what.link},
          {"name", row.what.name},
          {"memory", row.what.memory_name()},
          {"status", row.status()},
          {"round_trip_us", unless_0(row.outcome.measured.round_trip_us)},
          {"mib_per_s", unless_0(row.outcome.measured.mib_per_s)},
          {"reason", unless_empty(row.outcome.reason)},
          {"advice", unless_empty(row.advice())}};
}

Result<std::vector<Check>> planned_checks(bool has_own_peer) {
  FERRY_TRY(const Context context, Context::create(checking::config_for_checks()));
  return checking::plan_checks(context, has_own_peer);
}

}  // namespace

Result<void> run_check(const CheckArguments& arguments) {
  if (arguments.listen) return run_check_server(*arguments.listen);
  if (arguments.address && arguments.address->empty())
    return Error(Errc::invalid_argument, "the address is empty");
  const std::string address = arguments.address.value_or("");
  if (arguments.as_child)
    return checking::run_as_child(*arguments.as_child, address, arguments.timeout);
  FERRY_TRY(const auto checks, planned_checks(address.empty()));
  auto rows = nlohmann::ordered_json::array();
  std::array<int, status_names.size()> counts{};
  std::set<std::string> unconnected;
  bool has_server = true;
  for (const Check& each : checks) {
    const bool is_round_trips = each.request.traffic == checking::Traffic::round_trips;
    if (unconnected.contains(each.link) || (!has_server && !is_round_trips)) continue;
    const CheckRow row{each, each.why_skipped.empty()
                                 ? checking::run_in_child(each, address, arguments.timeout)
                                 : checking::Outcome{Status::skipped, each.why_skipped}};
    if (row.outcome.is_bad_usage) return Error(Errc::invalid_argument, row.outcome.reason);
    if (is_round_trips && row.outcome.status != Status::ok) unconnected.insert(each.link);
    has_server &= row.outcome.reason != checking::no_server;
    ++counts.at(static_cast<std::size_t>(row.outcome.status));
    arguments.json ? rows.push_back(json_of(row)) : print_row(row);
  }
  const auto [ok, slow, failed, skipped] = counts;
  const bool is_sound = failed == 0 && ok + slow > 0;
  if (arguments.json) {
    const nlohmann::ordered_json report{{"ok", is_sound}, {"checks", rows}};
    std::cout << report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
  } else {
    std::cout << fmt::format("\n{} ok, {} slow, {} failed, {} skipped\n", ok, slow, failed,
                             skipped);
  }
  std::cout << std::flush;
  if (is_sound) return {};
  return Error(Errc::system, failed > 0 ? fmt::format("{} of the checks failed", failed)
                                        : std::string("no check could run"));
}

}  // namespace ferry::tools
