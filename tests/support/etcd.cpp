#include "tests/support/etcd.hpp"

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <thread>

#include "tests/support/testing.hpp"

namespace ferry::testing {
namespace {

#ifdef FERRY_HAS_ETCD
constexpr bool built_with_etcd = true;
#else
constexpr bool built_with_etcd = false;
#endif

/// The value of a field in etcd's compact JSON, where 64-bit numbers are strings.
std::string json_field(const std::string& json, const std::string& name) {
  const std::size_t found = json.find('"' + name + "\":\"");
  if (found == std::string::npos) return "";
  const std::size_t start = found + name.size() + 4;
  return json.substr(start, json.find('"', start) - start);
}

/// etcd announces neither its start nor an election, so they are polled for.
template <class Condition>
bool poll_etcd(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + 40s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(30ms);
  }
  return true;
}

std::filesystem::path make_etcd_folder() {
  std::string name = std::filesystem::temp_directory_path() / "ferry-etcd-XXXXXX";
  REQUIRE(::mkdtemp(name.data()) != nullptr);
  return name;
}

}  // namespace

bool Etcd::is_available() {
  static const bool installed =
      run({"sh", "-c", "command -v etcd && command -v curl && command -v openssl"}).status == 0;
  if (!built_with_etcd) skip("Ferry was built without etcd");
  if (!installed) skip("this test needs the programs etcd, curl and openssl");
  return built_with_etcd && installed;
}

Etcd::Etcd(Options options)
    : options_(std::move(options)), folder_(make_etcd_folder()), members_(options_.members) {
  if (options_.tls) make_certificates();
  for (std::size_t member = 0; member < members_.size(); ++member) start(member);
  for (std::size_t member = 0; member < members_.size(); ++member) await_ready(member);
}

Etcd::~Etcd() {
  for (std::size_t member = 0; member < members_.size(); ++member) kill(member);
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

// The gateway refuses a client's certificate that has a common name once passwords are required.
void Etcd::make_certificates() const {
  const auto make = [this](const std::string& name, std::vector<std::string> more) {
    more.insert(more.begin(), {"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                               "ec_paramgen_curve:P-256", "-nodes", "-subj", "/O=" + name,
                               "-keyout", file(name + ".key"), "-out", file(name + ".pem")});
    output_of(std::move(more));
  };
  make("authority", {});
  for (const char* name : {"server", "client"})
    make(name, {"-CA", file("authority.pem"), "-CAkey", file("authority.key"), "-addext",
                "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"});
}

void Etcd::start(std::size_t member) {
  const auto name_of = [](std::size_t index) { return "member" + std::to_string(index); };
  const auto peer_url = [this](std::size_t index) {
    return "http://127.0.0.1:" + std::to_string(members_[index].peer_port.number());
  };
  std::string cluster;
  for (std::size_t each = 0; each < members_.size(); ++each)
    cluster += (each == 0 ? "" : ",") + name_of(each) + '=' + peer_url(each);
  std::vector<std::string> command{"etcd",
                                   "--name=" + name_of(member),
                                   "--data-dir=" + file(name_of(member)),
                                   "--listen-client-urls=" + url(member),
                                   "--advertise-client-urls=" + url(member),
                                   "--listen-peer-urls=" + peer_url(member),
                                   "--initial-advertise-peer-urls=" + peer_url(member),
                                   "--initial-cluster=" + cluster,
                                   "--heartbeat-interval=50",
                                   "--election-timeout=400",
                                   "--unsafe-no-fsync",
                                   "--bcrypt-cost=4",
                                   "--logger=zap",
                                   "--log-outputs=" + file(name_of(member) + ".log")};
  if (options_.tls)
    command.insert(command.end(),
                   {"--cert-file=" + file("server.pem"), "--key-file=" + file("server.key"),
                    "--trusted-ca-file=" + file("authority.pem"), "--client-cert-auth"});
  command.insert(command.end(), options_.flags.begin(), options_.flags.end());
  members_[member].process = std::make_unique<Process>(
      std::move(command), Process::Options{{"NO_PROXY=*", "no_proxy=*"}, true});
}

void Etcd::await_ready(std::size_t member) const {
  // A read needs a leader. An error about the user means that the gateway is up, too.
  const auto answers = [&] {
    const std::string answer = post("kv/range", R"({"key":"AA=="})", member);
    return answer.find("revision") < answer.size() || answer.find("user name") < answer.size();
  };
  if (poll_etcd(answers)) return;
  std::ostringstream log;
  log << std::ifstream(file("member" + std::to_string(member) + ".log")).rdbuf();
  FAIL("etcd did not start:\n", log.str());
}

void Etcd::kill(std::size_t member) {
  if (const auto process = std::move(members_.at(member).process)) process->kill();
}

void Etcd::restart(std::size_t member) {
  start(member);
  await_ready(member);
}

std::string Etcd::endpoint(std::size_t member) const {
  return "127.0.0.1:" + std::to_string(members_.at(member).client_port.number());
}

std::string Etcd::url(std::size_t member) const {
  return (options_.tls ? "https://" : "http://") + endpoint(member);
}

std::string Etcd::address(std::size_t first) const {
  std::string text = options_.tls ? "etcds://" : "etcd://";
  for (std::size_t each = 0; each < members_.size(); ++each)
    text += (each == 0 ? "" : ",") + endpoint((first + each) % members_.size());
  return text;
}

EtcdOptions Etcd::client_options() const {
  if (!options_.tls) return {};
  return {.ca_file = file("authority.pem"),
          .cert_file = file("client.pem"),
          .key_file = file("client.key")};
}

std::size_t Etcd::leader() const {
  std::size_t member = 0;
  const auto leads = [&] {
    member = (member + 1) % members_.size();
    if (!members_[member].process || members_[member].process->is_stopped()) return false;
    const std::string status = post("maintenance/status", "{}", member);
    const std::string leader = json_field(status, "leader");
    return !leader.empty() && leader == json_field(status, "member_id");
  };
  REQUIRE_MESSAGE(poll_etcd(leads), "etcd has no leader");
  return member;
}

std::string Etcd::post(const std::string& path, const std::string& body, std::size_t member) const {
  std::vector<std::string> command{
      "curl",       "--disable", "--silent",   "--noproxy", "*",
      "--max-time", "10",        "--data-raw", body,        url(member) + "/v3/" + path};
  if (options_.tls)
    command.insert(command.end(), {"--cacert", file("authority.pem"), "--cert", file("client.pem"),
                                   "--key", file("client.key")});
  return run(std::move(command)).output;
}

void Etcd::require_password(const std::string& password) const {
  check_mentions(post("auth/user/add", R"({"name":"root","password":")" + password + "\"}"),
                 "header");
  check_mentions(post("auth/role/add", R"({"name":"root"})"), "header");
  check_mentions(post("auth/user/grant", R"({"user":"root","role":"root"})"), "header");
  check_mentions(post("auth/enable", "{}"), "header");
}

}  // namespace ferry::testing
