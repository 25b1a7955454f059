#include "services/cluster/directory/etcd/client.hpp"

#include "ferry/try.hpp"
#include "services/cluster/directory/etcd/watch.hpp"

namespace ferry::detail::directory {
namespace {

/// So many keys are read to learn whether the members have the same secret.
constexpr int keys_checked = 16;

Json lease_request(LeaseId lease) { return {{"ID", std::to_string(lease)}}; }

/// A transaction that does `then` if the key was created at that revision, where 0 stands for no
/// key.
Json if_created(const std::string& stored_key, Revision created, const char* verb, Json then) {
  then["key"] = stored_key;
  const Json condition{{"key", stored_key},
                       {"target", "CREATE"},
                       {"result", "EQUAL"},
                       {"create_revision", std::to_string(created)}};
  return {{"compare", Json::array({condition})},
          {"success", Json::array({Json{{verb, std::move(then)}}})}};
}

class EtcdClient final : public Backend, public std::enable_shared_from_this<EtcdClient> {
 public:
  EtcdClient(Loop& loop, EtcdTarget target, Keyspace keyspace)
      : Backend(loop),
        keyspace_(std::move(keyspace)),
        gateway_(loop, std::move(target), last_failure_) {}

  Task<Result<std::string>> open() override {
    FERRY_CO_TRY(gateway_.start());
    Json request = keyspace_.range_after("");
    request["limit"] = keys_checked;
    auto reading = ask("kv/range", std::move(request), Gateway::Repeat::once_each);
    FERRY_CO_TRY(const Json page, co_await std::move(reading));
    FERRY_CO_TRY(check_secret(page));
    co_return gateway_.local_host();
  }

  Task<Result<Reply>> call(Request request) override {
    auto task = task_for(request);
    auto reply = co_await std::move(task);
    const bool has_ended = !reply && reply.error().code() == Errc::not_found;
    if (has_ended && request.kind == Request::Kind::revoke) co_return Reply{};
    if (has_ended && request.lease != 0) co_return lease_ended_error(request.lease);
    co_return reply;
  }

  void stop() override {
    stopped_ = true;
    if (watching_.valid()) watching_.cancel();
    watching_ = {};
  }

 private:
  Task<Result<Reply>> task_for(const Request& request) {
    using Kind = Request::Kind;
    if (request.kind == Kind::grant) return grant(request.time_to_live);
    if (request.kind == Kind::renew) return renew(request.lease);
    if (request.kind == Kind::revoke) return revoke(request.lease);
    if (request.kind == Kind::create) return create(request);
    return request.is_conditional() ? change(request) : get(request.key);
  }

  Task<Result<Json>> ask(std::string path, Json request,
                         Gateway::Repeat repeat = Gateway::Repeat::always) {
    auto calling = gateway_.call(std::move(path), std::move(request), repeat);
    auto answer = co_await std::move(calling);
    if (!answer) co_return Error(answer.error());
    co_return std::move(*answer);
  }

  /// One stray key does not keep a process out of a cluster whose other keys it can read.
  [[nodiscard]] Result<void> check_secret(const Json& page) const {
    Result<void> outcome;
    for (const Json& stored : items(page, "kvs")) {
      const auto entry = keyspace_.entry_of(stored);
      if (entry) return {};
      if (entry.error().code() == Errc::unauthorized) outcome = entry.error();
    }
    return outcome;
  }

  // If this is repeated, the first lease has no key and expires.
  Task<Result<Reply>> grant(Nanoseconds time_to_live) {
    Json request = Json::object();
    request["TTL"] = std::chrono::ceil<std::chrono::seconds>(time_to_live).count();
    auto asking = ask("lease/grant", std::move(request));
    FERRY_CO_TRY(const Json answer, co_await std::move(asking));
    Reply reply;
    reply.lease.id = static_cast<LeaseId>(number(answer, "ID"));
    reply.lease.time_to_live = Duration(std::chrono::seconds(number(answer, "TTL"))).get();
    if (reply.lease.id == 0 || reply.lease.time_to_live < time_to_live)
      co_return Error(Errc::protocol_error, "etcd did not grant the lease that was asked for");
    co_return reply;
  }

  // A renewal does not go through etcd's consensus, so a leader that has been replaced may still
  // accept it. It counts only if a read that does go through consensus then finds the same term.
  Task<Result<Reply>> renew(LeaseId lease) {
    while (true) {
      auto renewing = ask("lease/keepalive", lease_request(lease));
      FERRY_CO_TRY(const Json renewed, co_await std::move(renewing));
      if (number(renewed, "TTL") <= 0) co_return lease_ended_error(lease);
      auto probing = ask("kv/range", probe_request(keyspace_));
      FERRY_CO_TRY(const Json now, co_await std::move(probing));
      if (header_number(now, "raft_term") == header_number(renewed, "raft_term")) co_return Reply{};
    }
  }

  Task<Result<Reply>> revoke(LeaseId lease) {
    auto asking = ask("lease/revoke", lease_request(lease));
    FERRY_CO_TRY(co_await std::move(asking));
    co_return Reply{};
  }

  [[nodiscard]] Result<Json> create_request(const Request& request) const {
    const std::string key = keyspace_.stored_key(request.key);
    FERRY_TRY(const std::string value, keyspace_.stored_value(request.key, request.value));
    Json transaction = if_created(key, 0, "request_put",
                                  {{"value", value}, {"lease", std::to_string(request.lease)}});
    transaction["failure"][0]["request_range"]["key"] = key;
    return transaction;
  }

  Task<Result<Reply>> create(const Request& request) {
    FERRY_CO_TRY(Json transaction, create_request(request));
    auto asking = ask("kv/txn", std::move(transaction));
    FERRY_CO_TRY(const Json answer, co_await std::move(asking));
    Reply reply;
    if (flag(answer, "succeeded")) {
      reply.entry = {request.key, request.value, request.lease,
                     static_cast<Revision>(header_number(answer, "revision"))};
      co_return reply;
    }
    const auto& responses = items(answer, "responses");
    if (responses.empty() || items(child(responses.front(), "response_range"), "kvs").empty())
      co_return Error(Errc::protocol_error, "etcd neither created a key nor showed it");
    FERRY_CO_TRY(
        reply.entry,
        keyspace_.entry_of(items(child(responses.front(), "response_range"), "kvs").front()));
    if (reply.entry.lease == request.lease) co_return reply;
    // etcd has looked at the lease only if it had to attach the key.
    auto checking = ask("lease/timetolive", lease_request(request.lease));
    FERRY_CO_TRY(const Json lease, co_await std::move(checking));
    if (number(lease, "grantedTTL") == 0) co_return lease_ended_error(request.lease);
    co_return reply;
  }

  [[nodiscard]] Result<Json> change_request(const Request& request) const {
    const std::string key = keyspace_.stored_key(request.key);
    if (request.kind == Request::Kind::remove)
      return if_created(key, request.created, "request_delete_range", Json::object());
    FERRY_TRY(const std::string value, keyspace_.stored_value(request.key, request.value));
    return if_created(key, request.created, "request_put",
                      {{"value", value}, {"ignore_lease", true}});
  }

  Task<Result<Reply>> change(const Request& request) {
    Reply reply;
    if (request.created == 0) co_return reply;
    FERRY_CO_TRY(Json transaction, change_request(request));
    auto asking = ask("kv/txn", std::move(transaction), Gateway::Repeat::if_no_effect);
    FERRY_CO_TRY(const Json answer, co_await std::move(asking));
    reply.changed = flag(answer, "succeeded");
    co_return reply;
  }

  Task<Result<Reply>> get(const std::string& key) {
    Json request = Json::object();
    request["key"] = keyspace_.stored_key(key);
    auto asking = ask("kv/range", std::move(request));
    FERRY_CO_TRY(const Json answer, co_await std::move(asking));
    if (items(answer, "kvs").empty()) co_return no_such_key_error(key);
    Reply reply;
    FERRY_CO_TRY(reply.entry, keyspace_.entry_of(items(answer, "kvs").front()));
    co_return reply;
  }

  void start_watching() override {
    if (stopped_) return;
    watching_ = spawn(loop(), [self = shared_from_this()] { return self->watch_.run(); });
  }

  const Keyspace keyspace_;
  Gateway gateway_;
  EtcdWatch watch_{*this, gateway_, keyspace_};
  Future<void> watching_;
  bool stopped_ = false;
};

}  // namespace

Result<std::shared_ptr<Backend>> make_etcd_client(Loop& loop, std::string_view address,
                                                  const EtcdOptions& options,
                                                  const Settings& settings) {
  FERRY_TRY(EtcdTarget target, EtcdTarget::from(address, options, settings));
  FERRY_TRY(Keyspace keyspace, Keyspace::create(target.options.prefix, target.secret));
  return std::shared_ptr<Backend>(
      std::make_shared<EtcdClient>(loop, std::move(target), std::move(keyspace)));
}

}  // namespace ferry::detail::directory
