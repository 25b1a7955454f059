#include "services/cluster/directory/etcd/target.hpp"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "core/diagnostics/error.hpp"
#include "core/diagnostics/text.hpp"
#include "core/os/address.hpp"
#include "ferry/try.hpp"

namespace ferry::detail::directory {
namespace {

constexpr std::size_t most_servers = 32;
constexpr std::size_t most_prefix_bytes = 1024;

bool remove_start(std::string_view& text, std::string_view start) {
  if (normalized(text.substr(0, start.size())) != start) return false;
  text = trimmed(text.substr(start.size()));
  return true;
}

/// "host:port", in a form that means the same inside a URL.
Result<std::string> server_of(std::string_view text) {
  if (text.ends_with('/')) text.remove_suffix(1);
  if (text.find('/') != std::string_view::npos)
    return Error(Errc::invalid_argument,
                 "it takes no path; the option `prefix` sets the keys apart");
  std::string server(text);
  const auto is_allowed = [](unsigned char letter) {
    return (letter < 0x80 && std::isalnum(letter) != 0) ||
           std::string_view("._-:[]").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!std::ranges::all_of(server, is_allowed))
    return make_error(Errc::invalid_argument, "{} is not a host and a port", in_quotes(text));
  if (server.ends_with(']') || server.find(':') == std::string::npos) server += ":2379";
  FERRY_TRY(parse_numeric(server));
  if (normalized(server).starts_with("unix:") || server.ends_with(":0"))
    return make_error(Errc::invalid_argument, "{} is not a host and a port", in_quotes(text));
  return server;
}

Result<void> read_servers(std::string_view list, EtcdTarget& target) {
  target.tls = remove_start(list, "etcds://");
  const std::string_view scheme = target.tls ? "etcds://" : "etcd://";
  if (!target.tls && !remove_start(list, scheme))
    return Error(Errc::invalid_argument, "expected etcd://host:port,host:port");
  for (const std::string& word : words(list)) {
    std::string_view text = word;
    remove_start(text, scheme);
    if (text.find("://") != std::string_view::npos)
      return make_error(Errc::invalid_argument, "write {} once, and then only hosts and ports",
                        scheme);
    if (target.servers.size() == most_servers)
      return make_error(Errc::invalid_argument, "it can list at most {} servers", most_servers);
    FERRY_TRY(std::string server, server_of(text));
    target.servers.push_back(std::move(server));
  }
  if (target.servers.empty()) return Error(Errc::invalid_argument, "it names no server");
  return {};
}

/// Without a line end, which a variable has if it was read from a file.
std::string variable(const char* name) {
  const char* value = std::getenv(name);
  std::string text = value != nullptr ? value : "";
  text.erase(text.find_last_not_of("\r\n") + 1);
  return text;
}

/// Fills in what the application has left empty, from the variables that etcdctl reads.
void add_environment(EtcdOptions& options) {
  if (options.ca_file.empty()) options.ca_file = trimmed(variable("ETCDCTL_CACERT"));
  if (options.cert_file.empty() && options.key_file.empty()) {
    options.cert_file = trimmed(variable("ETCDCTL_CERT"));
    options.key_file = trimmed(variable("ETCDCTL_KEY"));
  }
  const bool has_own_user = !options.user.empty();
  if (!has_own_user) options.user = variable("ETCDCTL_USER");
  if (options.user.empty()) return;
  if (options.password.empty()) options.password = variable("ETCDCTL_PASSWORD");
  const std::size_t colon = options.user.find(':');
  if (has_own_user || colon == std::string::npos) return;
  if (options.password.empty()) options.password = options.user.substr(colon + 1);
  options.user.erase(colon);
}

Result<void> check_file(const std::string& file, std::string_view what) {
  // Someone may have given the contents in place of the name, and a key must not be shown.
  if (file.find("-----BEGIN") != std::string::npos)
    return make_error(Errc::invalid_argument, "etcd's {} must be the name of a file", what);
  if (file.empty() || ::access(file.c_str(), R_OK) == 0) return {};
  const int number = errno;
  return os_error(fmt::format("cannot read etcd's {} {}", what, in_quotes(file)), number,
                  Errc::invalid_argument);
}

Result<void> check_options(const EtcdOptions& options) {
  FERRY_TRY(check_file(options.ca_file, "ca_file (ETCDCTL_CACERT)"));
  FERRY_TRY(check_file(options.cert_file, "cert_file (ETCDCTL_CERT)"));
  FERRY_TRY(check_file(options.key_file, "key_file (ETCDCTL_KEY)"));
  if (options.cert_file.empty() && !options.key_file.empty())
    return Error(Errc::invalid_argument, "etcd's key_file needs a cert_file (ETCDCTL_CERT)");
  if (options.user.empty() != options.password.empty())
    return Error(Errc::invalid_argument,
                 "etcd's user (ETCDCTL_USER) and password (ETCDCTL_PASSWORD) go together");
  if (options.prefix.size() > most_prefix_bytes)
    return make_error(Errc::invalid_argument, "etcd's prefix has at most {} bytes, not {}",
                      most_prefix_bytes, options.prefix.size());
  return {};
}

std::optional<std::string> why_loopback_only(const EtcdTarget& target, const Settings& settings) {
  if (target.tls) return std::nullopt;
  if (settings.encrypt) return "encrypt is on: use etcds://";
  if (settings.allow_unauthenticated) return std::nullopt;
  if (!target.options.user.empty())
    return "the password would go in the clear: use etcds://, or else allow_unauthenticated";
  if (settings.secret.empty())
    return "anyone on the network could pose as a member: set secret or secret_file, use "
           "etcds://, or else allow_unauthenticated";
  return std::nullopt;
}

}  // namespace

Result<EtcdTarget> EtcdTarget::from(std::string_view address, EtcdOptions options,
                                    const Settings& settings) {
  if (address.find('@') != std::string_view::npos)
    return Error(Errc::invalid_argument,
                 "an etcd address holds no user and password: set ETCDCTL_USER and "
                 "ETCDCTL_PASSWORD, or the options for etcd");
  EtcdTarget target;
  if (const auto read = read_servers(trimmed(address), target); !read)
    return read.error().within("bad etcd address " + in_quotes(address));
  add_environment(options);
  FERRY_TRY(check_options(options));
  target.tls = target.tls || !options.ca_file.empty() || !options.cert_file.empty();
  target.options = std::move(options);
  target.secret = settings.secret;
  target.why_loopback_only = directory::why_loopback_only(target, settings);
  return target;
}

}  // namespace ferry::detail::directory
