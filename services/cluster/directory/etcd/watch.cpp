#include "services/cluster/directory/etcd/watch.hpp"

#include <algorithm>

#include "core/diagnostics/text.hpp"
#include "core/runtime/waits.hpp"
#include "ferry/try.hpp"

namespace ferry::detail::directory {
namespace {

constexpr int keys_per_page = 256;

/// A server that is frozen or cut off from the others is silent, like one with nothing to report.
/// So after this much silence it is asked, and has as long again to answer.
constexpr std::chrono::milliseconds probe_after{1000};

/// etcd's refusal, as of a password, is not likely to end soon.
constexpr std::chrono::seconds pause_after_refusal{2};

std::string id_of_etcd(const Json& answer) { return text(child(answer, "header"), "cluster_id"); }

}  // namespace

Json probe_request(const Keyspace& keyspace) {
  return {{"key", keyspace.stored_key("")}, {"count_only", true}};
}

Task<Result<void>> EtcdWatch::run() {
  while (true) {
    auto outcome = co_await catch_up();
    if (outcome) {
      const std::size_t server = gateway_.current_server();
      outcome = co_await follow(server);
      if (outcome.error().kind != Failure::Kind::outdated)
        gateway_.on_failure(server, outcome.error());
    }
    const Failure& failure = outcome.error();
    if (failure.code() == Errc::closed) co_return {};
    if (failure.kind == Failure::Kind::outdated) revision_ = 0;
    Nanoseconds pause = back_off_.next();
    if (failure.kind == Failure::Kind::final) {
      pause += pause_after_refusal;
      if (!std::exchange(has_warned_of_refusal_, true))
        backend_.loop().log().warn("cannot watch the directory: {}", failure.message());
    }
    FERRY_CO_TRY(co_await sleep_until(backend_.loop(), Clock::now() + pause));
  }
}

// The probe finds a healthy server and renews the token. It also shows whether etcd has been
// replaced or restored from a backup, after which the old revision means nothing.
Task<Result<void, Failure>> EtcdWatch::catch_up() {
  if (revision_ != 0) {
    auto probing = gateway_.call("kv/range", probe_request(keyspace_));
    FERRY_CO_TRY(const Json now, co_await std::move(probing));
    if (id_of_etcd(now) == etcd_id_ && header_number(now, "revision") >= revision_) co_return {};
  }
  co_return co_await read_snapshot();
}

Task<Result<void, Failure>> EtcdWatch::read_snapshot() {
  Directory::Snapshot snapshot;
  snapshot.uptime = Nanoseconds::max();
  std::int64_t revision = 0;
  std::string last_key;
  for (bool more = true; more;) {
    Json request = keyspace_.range_after(last_key);
    request["limit"] = keys_per_page;
    request["revision"] = revision;
    auto reading = gateway_.call("kv/range", std::move(request));
    FERRY_CO_TRY(const Json page, co_await std::move(reading));
    if (revision == 0) revision = header_number(page, "revision");
    etcd_id_ = id_of_etcd(page);
    for (const Json& stored : items(page, "kvs")) {
      last_key = keyspace_.key_of(stored);
      if (auto entry = readable(stored)) snapshot.entries.push_back(std::move(*entry));
    }
    more = flag(page, "more");
  }
  std::ranges::sort(snapshot.entries, {}, &Entry::created);
  revision_ = revision;
  reported_keys_.clear();
  for (const Entry& entry : snapshot.entries) reported_keys_.insert(entry.key);
  backend_.report_snapshot(snapshot);
  co_return {};
}

Task<Failure> EtcdWatch::follow(std::size_t server) {
  Json request = Json::object();
  Json& create = request["create_request"] = keyspace_.range_after("");
  // Not the revision after it: if etcd has compacted at exactly the start, it accepts the watch but
  // leaves out the removals of that revision.
  create["start_revision"] = revision_;
  create["progress_notify"] = true;
  HttpResponse response = gateway_.stream(server, "watch", request);
  for (bool has_begun = false;;) {
    const Nanoseconds silence = has_begun ? probe_after : 3 * probe_after;
    const auto line = co_await response.next_line(silence);
    if (line) {
      const Gateway::Answer answer = Gateway::read_answer(*line);
      if (!answer) co_return answer.error();
      if (const auto applied = apply(*answer); !applied) co_return applied.error();
      has_begun = true;
      continue;
    }
    if (line.error().code() != Errc::timed_out || !has_begun) co_return line.error();
    auto probing = gateway_.ask(server, "kv/range", probe_request(keyspace_), probe_after);
    const Gateway::Answer health = co_await std::move(probing);
    if (!health) co_return health.error();
    back_off_.reset();
    has_warned_of_refusal_ = false;
  }
}

Result<void, Failure> EtcdWatch::apply(const Json& response) {
  if (number(response, "compact_revision") != 0)
    return Failure({Errc::refused, "it has compacted the changes"}, Failure::Kind::outdated);
  if (flag(response, "canceled")) {
    const std::string reason = text(response, "cancel_reason");
    const bool is_final = reason.find("permission denied") != std::string::npos;
    return Failure({Errc::refused, "it ended the watch: " + in_quotes(reason)},
                   is_final ? Failure::Kind::final : Failure::Kind::no_effect);
  }
  if (flag(response, "created")) return {};
  // One response has all the events of a revision. With none, it reports progress.
  const std::int64_t known = revision_;
  const auto& events = items(response, "events");
  if (events.empty()) revision_ = std::max(known, header_number(response, "revision"));
  for (const Json& event : events) {
    const Json& stored = child(event, "kv");
    if (number(stored, "mod_revision") <= known) continue;
    revision_ = number(stored, "mod_revision");
    const auto entry = text(event, "type") == "DELETE" ? std::nullopt : readable(stored);
    if (entry) {
      reported_keys_.insert(entry->key);
      backend_.report_put(*entry);
    } else if (const std::string key = keyspace_.key_of(stored); reported_keys_.erase(key) > 0) {
      backend_.report_removal(key);
    }
  }
  return {};
}

std::optional<Entry> EtcdWatch::readable(const Json& stored) {
  auto entry = keyspace_.entry_of(stored);
  if (entry) return std::move(*entry);
  if (!std::exchange(has_warned_of_key_, true))
    backend_.loop().log().warn("{}; such keys are ignored", entry.error().message());
  return std::nullopt;
}

}  // namespace ferry::detail::directory
