#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "ferry/directory.hpp"
#include "tests/support/process.hpp"
#include "tools/process/reserved_port.hpp"

namespace ferry::testing {

/// A real etcd on loopback, with its data in a temporary folder. Its shortest lease is 1 s.
class Etcd {
 public:
  struct Options {
    std::size_t members = 1;
    bool tls = false;  ///< Clients need a certificate too.
    std::vector<std::string> flags = {};
  };

  /// If not, because etcd is not installed or Ferry was built without it, the test is marked as
  /// skipped, and should return.
  [[nodiscard]] static bool is_available();

  /// Returns when every member answers.
  explicit Etcd(Options options);
  Etcd() : Etcd(Options{}) {}
  Etcd(const Etcd&) = delete;
  Etcd& operator=(const Etcd&) = delete;
  ~Etcd();

  /// "etcd://..." or "etcds://...", with all members. `first` is listed first.
  [[nodiscard]] std::string address(std::size_t first = 0) const;
  /// "127.0.0.1:port".
  [[nodiscard]] std::string endpoint(std::size_t member) const;
  /// With the files for TLS, if that is on.
  [[nodiscard]] EtcdOptions client_options() const;

  /// Waits until a running member is the leader.
  [[nodiscard]] std::size_t leader() const;

  [[nodiscard]] Process& process(std::size_t member) const { return *members_.at(member).process; }
  void kill(std::size_t member);
  /// Starts a killed member with its data, and returns when it answers.
  void restart(std::size_t member);

  /// The answer to a request of the JSON gateway, such as "kv/range". Empty if there was none.
  std::string post(const std::string& path, const std::string& body, std::size_t member = 0) const;

  /// From now on a client must be the user "root", with this password.
  void require_password(const std::string& password) const;

 private:
  struct Member {
    tools::ReservedPort client_port;
    tools::ReservedPort peer_port;
    std::unique_ptr<Process> process;
  };

  void make_certificates() const;
  void start(std::size_t member);
  void await_ready(std::size_t member) const;
  [[nodiscard]] std::string url(std::size_t member) const;
  [[nodiscard]] std::string file(const std::string& name) const { return folder_ / name; }

  Options options_;
  std::filesystem::path folder_;
  std::vector<Member> members_;
};

}  // namespace ferry::testing
