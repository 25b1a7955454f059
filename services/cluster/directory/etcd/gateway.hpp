#pragma once

#include "services/cluster/directory/etcd/http.hpp"
#include "services/cluster/directory/etcd/json.hpp"

namespace ferry::detail::directory {

/// Requests to etcd's v3 JSON gateway, for the loop's thread. It logs in when it has to, and stays
/// with one server until that fails.
class Gateway : Immovable {
 public:
  using Answer = Result<Json, Failure>;

  /// When a request that has failed goes to the next server.
  enum class Repeat : std::uint8_t {
    always,
    if_no_effect,  ///< Otherwise it is `peer_lost`.
    once_each,     ///< Until every server has failed.
  };

  /// `last_failure` is kept up to date, as `Backend::last_failure` describes.
  Gateway(Loop& loop, EtcdTarget target, std::string& last_failure)
      : loop_(loop), target_(std::move(target)), last_failure_(last_failure) {}

  Result<void> start();

  /// `path` is what follows "/v3/".
  Task<Answer> call(std::string path, Json request, Repeat repeat = Repeat::always);

  /// One attempt at one server.
  Task<Answer> ask(std::size_t server, std::string path, Json request, Nanoseconds silence);

  /// Starts a request whose answers keep coming, one in each line. Make a `call` first, so that
  /// there is a fresh token.
  [[nodiscard]] HttpResponse stream(std::size_t server, const std::string& path,
                                    const Json& request) const;

  /// The result in a body or a line, or the failure that it reports.
  static Answer read_answer(const std::string& body);

  [[nodiscard]] std::size_t current_server() const noexcept { return current_; }
  void on_failure(std::size_t server, const Error& why);

  /// This side's IP address in the last request that was answered.
  [[nodiscard]] const std::string& local_host() const noexcept { return local_host_; }

 private:
  struct Attempt;

  Task<Answer> ask_or_move_on(std::string path, Json request, Nanoseconds silence);
  Task<Answer> post(std::size_t server, std::string path, Json request, std::string token,
                    Nanoseconds silence);
  Task<Result<void, Failure>> log_in(std::size_t server);
  [[nodiscard]] std::string url(std::size_t server, const std::string& path) const;

  Loop& loop_;
  const EtcdTarget target_;
  std::string& last_failure_;
  HttpClient http_;
  std::size_t current_ = 0;
  std::string token_;
  std::string local_host_;
};

}  // namespace ferry::detail::directory
