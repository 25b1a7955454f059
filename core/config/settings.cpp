#include "core/config/settings.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "core/config/addressing.hpp"
#include "core/config/option.hpp"
#include "core/config/variables.hpp"
#include "core/diagnostics/error.hpp"
#include "core/diagnostics/text.hpp"
#include "core/os/address.hpp"
#include "core/os/fd.hpp"
#include "ferry/try.hpp"

namespace ferry::detail {
namespace {

using namespace std::chrono_literals;
using namespace option;

Result<std::string> read_transports(std::string_view text, Settings& settings) {
  settings.transports = words(normalized(text));
  if (settings.transports.empty()) return Error(Errc::invalid_argument, "the list is empty");
  std::string list = joined(settings.transports, ", ");
  if (list != "auto" && list != "all") return list;
  settings.transports.clear();
  return "auto";
}

// `Cluster::join` checks the address, because only the directory's client knows its forms.
Result<std::string> read_cluster(std::string_view text, Settings& settings) {
  settings.cluster = normalized(text) == "none" ? "" : trimmed(text);
  return settings.cluster.empty() ? "none" : settings.cluster;
}

Result<std::string> read_top(std::string_view text, Settings& settings) {
  const auto is_among = [name = normalized(text)](std::string_view spellings) {
    return std::ranges::count(words(spellings), name) > 0;
  };
  settings.top.clear();
  if (is_among(spellings_of_off)) return "off";
  if (is_among(spellings_of_on)) return settings.top = "on";
  if (const auto address = parse_numeric(text); !address)
    return address.error().within("it is off, on or an address to listen on");
  return settings.top = trimmed(text);
}

constexpr std::size_t longest_secret = 4096;

// Neither the errors nor the returned spelling show the secret.
Result<std::string> read_secret(std::string_view text, Settings& settings) {
  settings.secret = text.substr(0, text.find_last_not_of("\r\n") + 1);
  if (trimmed(settings.secret).empty()) return Error(Errc::invalid_argument, "the secret is empty");
  if (settings.secret.size() <= longest_secret) return "set";
  return make_error(Errc::invalid_argument, "a secret has at most {} bytes", longest_secret);
}

Result<std::string> read_secret_file(std::string_view text, Settings& settings) {
  std::string path(trimmed(text));
  const std::string action = "cannot read " + in_quotes(path);
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string contents(2 * longest_secret, '\0');
  std::size_t size = 0;
  for (ssize_t count = 1; count > 0 && size < contents.size();) {
    count =
        file ? TEMP_FAILURE_RETRY(::read(file.get(), &contents[size], contents.size() - size)) : -1;
    if (count < 0) return os_error(action, errno, Errc::invalid_argument);
    size += static_cast<std::size_t>(count);
  }
  FERRY_TRY(read_secret(contents.substr(0, size), settings));
  return path;
}

std::vector<Option> access_options() {
  using S = Settings;
  return {
      {"secret", "", read_secret, "what both sides of a connection have to prove"},
      {"secret_file", "", read_secret_file, "a file that holds the secret"},
      {"encrypt", "off", on_or_off(&S::encrypt),
       "whether data that leaves the host goes over TLS; it needs a secret"},
      {"allow_unauthenticated", "off", on_or_off(&S::allow_unauthenticated),
       "whether listening beyond loopback is allowed with no secret"},
      {"top", "off", read_top,
       "whether peers may watch this process with ferry top: off, on, or an address for that"},
      {"max_pending_connections", "16384", count(&S::max_pending_connections),
       "the most connections of one listener that are in their handshake or wait for accept"},
      {"max_message_size", "64GiB",
       bounded<std::uint64_t>(&S::max_message_size, 64 << 10, std::uint64_t{1} << 50, parse_size,
                              format_size),
       "the largest message that a peer may send here"},
  };
}

std::vector<Option> options() {
  using S = Settings;
  std::vector<Option> all{
      {"transports", "auto", read_transports, "the links that may be used: auto, or a list"},
      {"worker_host", "auto", read_worker_host,
       "the host or interface that worker addresses listen on; auto is loopback"},
      {"advertise_host", "auto", read_advertise_host,
       "the host that peers dial for a worker address; auto is where it listens"},
      {"worker_ports", "auto", read_worker_ports,
       "the range for listeners whose port Ferry chooses; auto is any free port"},
      {"dial_nodes", "on", on_or_off(&S::dial_nodes),
       "whether an actor handle that a third node passed on leads to a direct connection"},
      {"cluster", "none", read_cluster, "the address of the directory that Cluster::join uses"},
      {"progress", "adaptive",
       choice(&S::progress, {{"adaptive", IdleMode::adaptive},
                             {"polling", IdleMode::polling},
                             {"blocking", IdleMode::blocking}}),
       "how a worker idles"},
      {"spin_time", "250us", duration(&S::spin_time, 0s),
       "how long an adaptive worker spins before it sleeps"},
      {"connect_timeout", "10s", duration(&S::connect_timeout, 1ms),
       "the time allowed for connecting, on either side"},
      {"close_timeout", "5s", duration(&S::close_timeout, 1ms),
       "the time that a close may take to deliver"},
      {"call_timeout", "30s", duration(&S::call_timeout, 1ms),
       "how long a call waits for its reply"},
      {"heartbeat_timeout", "10s", duration(&S::heartbeat_timeout, 50ms),
       "the silence after which a peer is lost"},
      {"fetch_grace", "2ms", duration(&S::fetch_grace, 0s),
       "how long a large message waits for a receive before it is fetched anyway"},
      {"receive_budget", "64MiB", size(&S::receive_budget, 256 << 10),
       "memory for one endpoint's unclaimed messages"},
      {"worker_receive_budget", "256MiB", size(&S::worker_receive_budget, 256 << 10),
       "memory for the unclaimed messages of all of a worker's endpoints"},
      {"send_queue_length", "65536", count(&S::send_queue_length),
       "the most unfinished sends on one endpoint"},
      {"send_queue_bytes", "64MiB", size(&S::send_queue_bytes, 1),
       "the most bytes that send_copy holds for one endpoint"},
      {"handler_concurrency", "1024", count(&S::handler_concurrency),
       "the most unfinished handlers for one endpoint"},
      {"max_actor_message", "1GiB", size(&S::max_actor_message, 64 << 10),
       "the largest message that other nodes may send to an actor here"},
      {"log_level", "warn",
       choice(&S::log_level, {{"debug trace", LogLevel::debug},
                              {"info", LogLevel::info},
                              {"warn warning", LogLevel::warn},
                              {"error", LogLevel::error},
                              {"off none", LogLevel::off}}),
       "the least severe entries that are logged"},
  };
  std::ranges::move(access_options(), std::back_inserter(all));
  std::ranges::move(transport_options(), std::back_inserter(all));
  return all;
}

struct Assignment {
  std::string name;
  std::string value;
  std::string origin;
};

std::string option_name(std::string_view given) {
  std::string name = normalized(given);
  if (name.starts_with("ferry_")) name.erase(0, std::string_view("ferry_").size());
  return name;
}

std::vector<std::string> option_names(const std::vector<Option>& known) {
  std::vector<std::string> names;
  names.reserve(known.size());
  for (const Option& each : known) names.emplace_back(each.name);
  return names;
}

std::vector<Assignment> environment(const std::vector<std::string>& names) {
  std::vector<Assignment> variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view line = *entry;
    const std::size_t equals = line.find('=');
    if (!line.starts_with("FERRY_") || equals == std::string_view::npos) continue;
    const std::string_view value = line.substr(equals + 1);
    // In a shell, assigning nothing is the usual way to leave a variable out.
    if (trimmed(value).empty()) continue;
    const std::string_view name = line.substr(0, equals);
    if (is_foreign_variable(option_name(name), value, names)) continue;
    variables.push_back({std::string(name), std::string(value), "environment"});
  }
  return variables;
}

Result<void> assign(const std::vector<Option>& known, const Assignment& assignment,
                    Settings& settings) {
  const std::string name = option_name(assignment.name);
  const auto option = std::ranges::find(known, name, &Option::name);
  const std::string subject =
      fmt::format("{} {}", assignment.origin == "environment" ? "variable" : "option",
                  in_quotes(assignment.name));
  if (option == known.end()) {
    const auto names = option_names(known);
    if (const auto meant = resembled_option(name, names))
      return make_error(Errc::invalid_argument, "unknown {}; did you mean {}?", subject, *meant);
    return make_error(Errc::invalid_argument, "unknown {}; the options are {}", subject,
                      joined(names, ", "));
  }
  auto spelling = option->read(assignment.value, settings);
  if (!spelling) return spelling.error().within(subject);
  settings.listing[static_cast<std::size_t>(option - known.begin())] = {
      name, *spelling, assignment.origin, std::string(option->description)};
  return {};
}

Result<void> check_access(const Settings& settings) {
  const auto origin_of = [&settings](std::string_view name) {
    return std::ranges::find(settings.listing, name, &Setting::name)->origin;
  };
  if (origin_of("secret") != "default" && origin_of("secret") == origin_of("secret_file"))
    return Error(Errc::invalid_argument, "secret and secret_file are both set; use one");
  if (settings.encrypt && settings.secret.empty())
    return Error(Errc::invalid_argument, "encrypt needs a secret: set secret or secret_file");
  return {};
}

}  // namespace

Result<Settings> Settings::from(const Config& config) {
  const auto known = options();
  const auto& given = Access::state(config);
  Settings settings;
  settings.log_sink = given.log_sink;
  std::vector<Assignment> assignments;
  assignments.reserve(known.size());
  for (const Option& option : known) {
    settings.listing.push_back(
        {std::string(option.name), "not set", "default", std::string(option.description)});
    if (option.default_value.empty()) continue;
    assignments.push_back({std::string(option.name), std::string(option.default_value), "default"});
  }
  const auto defaults = std::ssize(assignments);
  for (const auto& [name, value] : given.options) assignments.push_back({name, value, "explicit"});
  const auto variables = environment(option_names(known));
  assignments.insert(given.prefer_environment ? assignments.end() : assignments.begin() + defaults,
                     variables.begin(), variables.end());

  for (const Assignment& assignment : assignments) FERRY_TRY(assign(known, assignment, settings));
  FERRY_TRY(check_access(settings));
  FERRY_TRY(check_addressing(settings));
  return settings;
}

}  // namespace ferry::detail
