#include "services/cluster/directory/etcd/gateway.hpp"

#include "core/diagnostics/text.hpp"
#include "core/runtime/waits.hpp"
#include "ferry/try.hpp"
#include "services/cluster/directory/backend.hpp"

namespace ferry::detail::directory {
namespace {

/// How long a server may be silent before the next is asked. It doubles with each round of the
/// servers, so an etcd that is slow everywhere is still usable.
constexpr std::chrono::milliseconds first_silence{500};
/// For a request that cannot be repeated, and for the check of a password, which is slow by design.
constexpr std::chrono::milliseconds longest_silence{3000};

/// gRPC's status codes.
enum class Status : std::uint8_t {
  invalid_argument = 3,
  not_found = 5,
  permission_denied = 7,
  resource_exhausted = 8,
  failed_precondition = 9,
  out_of_range = 11,
  unauthenticated = 16,
};

Failure failure_of_status(std::int64_t code, const std::string& message) {
  using Kind = Failure::Kind;
  const auto says = [&](std::string_view part) { return message.find(part) != std::string::npos; };
  const auto failure = [&](Errc errc, Kind kind) {
    return Failure({errc, printable(message.substr(0, 300))}, kind);
  };
  if (says("user name is empty") || says("revision of auth store is old"))
    return failure(Errc::unauthorized, Kind::bad_token);
  if (says("authentication failed")) return failure(Errc::unauthorized, Kind::final);
  if (says("authentication is not enabled")) return failure(Errc::unsupported, Kind::final);
  if (says("etcdserver: no leader") || says("too many requests"))
    return failure(Errc::refused, Kind::no_effect);
  switch (static_cast<Status>(code)) {
    case Status::not_found:
      if (says("lease")) return failure(Errc::not_found, Kind::final);
      return failure(Errc::protocol_error, Kind::no_effect);
    case Status::permission_denied: return failure(Errc::unauthorized, Kind::final);
    case Status::unauthenticated: return failure(Errc::unauthorized, Kind::bad_token);
    case Status::out_of_range: return failure(Errc::refused, Kind::outdated);
    case Status::invalid_argument:
    case Status::resource_exhausted:
    case Status::failed_precondition: return failure(Errc::refused, Kind::final);
  }
  return failure(Errc::peer_lost, Kind::unanswered);
}

std::string body_of(const Json& request) {
  return request.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

Result<void> Gateway::start() {
  FERRY_TRY(http_, HttpClient::start(loop_, target_));
  return {};
}

Gateway::Answer Gateway::read_answer(const std::string& body) {
  Json answer = Json::parse(body, nullptr, false);
  if (child(answer, "header").is_object()) return answer;
  if (child(answer, "result").is_object()) return std::move(answer["result"]);
  // In a stream the status is nested, and up to etcd 3.5 its code has another name.
  const Json& status = child(answer, "error").is_object() ? child(answer, "error") : answer;
  if (const std::int64_t code = std::max(number(status, "code"), number(status, "grpc_code")))
    return failure_of_status(code, text(status, "message"));
  return Failure(make_error(Errc::protocol_error,
                            "it does not answer as the JSON gateway of etcd 3.4 does, but with {}",
                            in_quotes(trimmed(body))),
                 Failure::Kind::unanswered);
}

std::string Gateway::url(std::size_t server, const std::string& path) const {
  return fmt::format("{}://{}/v3/{}", target_.tls ? "https" : "http", target_.servers[server],
                     path);
}

HttpResponse Gateway::stream(std::size_t server, const std::string& path,
                             const Json& request) const {
  return http_.post(url(server, path), body_of(request), token_);
}

Task<Gateway::Answer> Gateway::post(std::size_t server, std::string path, Json request,
                                    std::string token, Nanoseconds silence) {
  HttpResponse response = http_.post(url(server, path), body_of(request), std::move(token));
  FERRY_CO_TRY(const std::string body, co_await response.whole_body(silence));
  local_host_ = response.local_host();
  co_return read_answer(body);
}

Task<Result<void, Failure>> Gateway::log_in(std::size_t server) {
  Json request = Json::object();
  request["name"] = target_.options.user;
  request["password"] = target_.options.password;
  auto posting = post(server, "auth/authenticate", std::move(request), "", longest_silence);
  auto answer = co_await std::move(posting);
  token_ = answer ? text(*answer, "token") : "";
  if (answer || answer.error().code() == Errc::unsupported) co_return {};
  // What is not etcd might quote the request, and with it the password.
  if (answer.error().message().find(target_.options.password) != std::string::npos ||
      answer.error().code() == Errc::protocol_error) {
    const Error error(answer.error().code(), "it did not accept the user and the password");
    co_return Failure(error, answer.error().kind);
  }
  co_return answer.error();
}

// The password is sent only when etcd asks for it, so it is also tried when a token has expired.
Task<Gateway::Answer> Gateway::ask(std::size_t server, std::string path, Json request,
                                   Nanoseconds silence) {
  const std::string token = token_;
  auto first = post(server, path, request, token, silence);
  Answer answer = co_await std::move(first);
  if (answer || answer.error().kind != Failure::Kind::bad_token) co_return answer;
  if (target_.options.user.empty())
    co_return Failure(Error(Errc::unauthorized,
                            "it needs a user and a password: set ETCDCTL_USER and "
                            "ETCDCTL_PASSWORD, or the options for etcd"));
  if (token == token_) FERRY_CO_TRY(co_await log_in(server));
  auto second = post(server, std::move(path), std::move(request), token_, silence);
  co_return co_await std::move(second);
}

void Gateway::on_failure(std::size_t server, const Error& why) {
  last_failure_ = why.within("etcd at " + target_.servers[server]).message();
  loop_.log().debug("{}", last_failure_);
  if (current_ == server) current_ = (server + 1) % target_.servers.size();
}

/// Moves on from a silent server when the caller gives up first. Otherwise a caller with a short
/// timeout would stay with that server for ever.
struct Gateway::Attempt : Immovable {
  explicit Attempt(Gateway& its_gateway) : gateway(its_gateway), server(its_gateway.current_) {}
  ~Attempt() {
    if (!ended && Clock::now() - start > first_silence / 5)
      gateway.on_failure(server, {Errc::timed_out, "it is silent"});
  }

  Gateway& gateway;
  std::size_t server;
  TimePoint start = Clock::now();
  bool ended = false;
};

Task<Gateway::Answer> Gateway::ask_or_move_on(std::string path, Json request, Nanoseconds silence) {
  Attempt attempt(*this);
  auto asking = ask(attempt.server, std::move(path), std::move(request), silence);
  Answer answer = co_await std::move(asking);
  attempt.ended = true;
  if (answer) {
    last_failure_.clear();
    co_return answer;
  }
  const Failure& failure = answer.error();
  if (failure.kind != Failure::Kind::final) on_failure(attempt.server, failure);
  co_return Failure(failure.within("etcd at " + target_.servers[attempt.server]), failure.kind);
}

Task<Gateway::Answer> Gateway::call(std::string path, Json request, Repeat repeat) {
  using Kind = Failure::Kind;
  BackOff back_off;
  Nanoseconds silence = first_silence;
  bool was_silent = false;
  std::string earlier_failures;
  for (std::size_t attempts = 1;; ++attempts) {
    const bool ends_round = attempts % target_.servers.size() == 0;
    const bool is_last = repeat == Repeat::once_each && ends_round;
    if (is_last || repeat == Repeat::if_no_effect) silence = longest_silence;
    auto asking = ask_or_move_on(path, request, silence);
    Answer answer = co_await std::move(asking);
    if (answer) co_return answer;
    const Failure& failure = answer.error();
    if (failure.kind == Kind::final || failure.kind == Kind::outdated) co_return answer;
    if (failure.kind == Kind::unanswered && repeat == Repeat::if_no_effect)
      co_return Failure(Error(Errc::peer_lost, failure.message()));
    if (is_last) co_return Failure(Error(failure.code(), earlier_failures + failure.message()));
    if (repeat == Repeat::once_each) earlier_failures += failure.message() + "; ";
    was_silent = was_silent || failure.code() == Errc::timed_out;
    if (!ends_round) continue;
    if (std::exchange(was_silent, false))
      silence = std::min<Nanoseconds>(2 * silence, longest_silence);
    const auto slept = co_await sleep_until(loop_, Clock::now() + back_off.next());
    if (!slept) co_return Failure(slept.error());
  }
}

}  // namespace ferry::detail::directory
