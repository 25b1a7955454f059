#include "core/config/addressing.hpp"

#include <charconv>

#include "core/diagnostics/error.hpp"
#include "core/diagnostics/text.hpp"
#include "core/os/interfaces.hpp"

namespace ferry::detail {
namespace {

/// 0 if it is no port.
std::uint16_t parse_port(std::string_view text) {
  text = trimmed(text);
  std::uint16_t port = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), port);
  return failure == std::errc() && end == text.data() + text.size() ? port : 0;
}

/// The host and the port of "host:port" or "[v6]:port". Anything else is all host, with port 0.
std::pair<std::string, std::uint16_t> split_advertised(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  const bool has_port = colon != std::string::npos && colon > 0 &&
                        (text.find(':') == colon || text[colon - 1] == ']');
  const std::uint16_t port = has_port ? parse_port(text.substr(colon + 1)) : 0;
  return {port != 0 ? text.substr(0, colon) : text, port};
}

}  // namespace

Result<std::string> read_worker_host(std::string_view text, Settings& settings) {
  const std::string host(trimmed(text));
  if (words(host).size() != 1) {
    return make_error(Errc::invalid_argument, "{} is not one host or interface that peers can dial",
                      in_quotes(text));
  }
  settings.worker_host = normalized(host) == "auto" ? "" : host;
  return settings.worker_host.empty() ? "auto" : host;
}

Result<std::string> read_advertise_host(std::string_view text, Settings& settings) {
  const std::string value(trimmed(text));
  const std::string host = split_advertised(value).first;
  if (!is_valid_host(host) || is_wildcard_host(host)) {
    return make_error(Errc::invalid_argument, "{} is not one host or host:port that peers can dial",
                      in_quotes(text));
  }
  settings.advertise_host = normalized(value) == "auto" ? "" : value;
  return settings.advertise_host.empty() ? "auto" : value;
}

Result<std::string> read_worker_ports(std::string_view text, Settings& settings) {
  settings.first_worker_port = settings.last_worker_port = 0;
  if (normalized(text) == "auto") return "auto";
  const std::size_t dash = text.find_first_of("-:");
  const std::uint16_t first = parse_port(text.substr(0, dash));
  const std::uint16_t last =
      dash == std::string_view::npos ? first : parse_port(text.substr(dash + 1));
  if (first == 0 || last < first) {
    return make_error(Errc::invalid_argument,
                      "{} is not a port or a rising range of ports from 1 to 65535, such as "
                      "29502-29510",
                      in_quotes(text));
  }
  settings.first_worker_port = first;
  settings.last_worker_port = last;
  return first == last ? std::to_string(first) : fmt::format("{}-{}", first, last);
}

Result<void> check_addressing(const Settings& settings) {
  if (settings.advertise_host.empty() && is_wildcard_host(settings.worker_host)) {
    return make_error(Errc::invalid_argument,
                      "worker_host {} is not one host or interface that peers can dial; name one, "
                      "or set advertise_host too",
                      in_quotes(settings.worker_host));
  }
  const std::uint16_t port = split_advertised(settings.advertise_host).second;
  if (port == 0) return {};
  if (settings.first_worker_port == 0) {
    return Error(Errc::invalid_argument,
                 "advertise_host has a port, so worker_ports must say which ports it leads to");
  }
  if (port + settings.last_worker_port - settings.first_worker_port <= UINT16_MAX) return {};
  return Error(Errc::invalid_argument,
               "counted from the port of advertise_host, worker_ports would go beyond 65535");
}

std::string advertised_host(const Settings& settings) {
  return split_advertised(settings.advertise_host).first;
}

std::uint16_t advertised_port(const Settings& settings, std::uint16_t port) {
  const std::uint16_t first = split_advertised(settings.advertise_host).second;
  return first == 0 ? port : static_cast<std::uint16_t>(first + port - settings.first_worker_port);
}

}  // namespace ferry::detail
