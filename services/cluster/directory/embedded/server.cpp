#include "services/cluster/directory/embedded/server.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "core/diagnostics/text.hpp"
#include "core/os/random.hpp"
#include "core/runtime/waits.hpp"
#include "ferry/try.hpp"
#include "services/cluster/directory/embedded/connection.hpp"
#include "services/cluster/directory/embedded/table.hpp"

namespace ferry::detail::directory {
namespace {

constexpr std::size_t most_clients = 16'384;

/// Beyond this, a client's calls are not read, and it gets no changes until it has caught up.
constexpr std::size_t most_backlog = std::size_t{1} << 20;

/// The directory reads the clock at least this often while it has leases. So it knows from a longer
/// gap that it was frozen or its worker was busy, and that nobody could renew meanwhile.
constexpr std::chrono::milliseconds tick{50};
constexpr std::chrono::milliseconds longest_counted_gap = 2 * tick;
/// After such a gap the clients may have to connect again, and need more than the time they had.
constexpr std::chrono::milliseconds long_gap{1000};

/// Microseconds keep the numbers below 2^53, where a reader of JSON would round them.
std::uint64_t wall_clock_seed() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return static_cast<std::uint64_t>(std::max<std::int64_t>(
      0, std::chrono::duration_cast<std::chrono::microseconds>(now).count()));
}

Result<void> check_greeting(std::string_view greeting) {
  std::uint32_t version = 0;
  if (greeting.starts_with(greeting_name) && greeting.size() > greeting_name.size())
    std::from_chars(greeting.data() + greeting_name.size() + 1, greeting.data() + greeting.size(),
                    version);
  if (version >= format_version) return {};
  return Error(Errc::refused, "this is the address of a directory, which only a cluster can use");
}

struct Peer {
  [[nodiscard]] bool is_behind() {
    if (connection->backlog() == 0) snapshot_bytes = 0;
    return connection->backlog() > most_backlog + snapshot_bytes;
  }

  std::shared_ptr<RecordConnection> connection;
  bool has_asked_to_watch = false;
  std::size_t snapshot_bytes = 0;  ///< A snapshot that is still being sent does not count.
};

/// The listener's handler owns it. As a job, it sends the changes of one turn to the watchers.
class Server final : public std::enable_shared_from_this<Server>, Job {
 public:
  Server(Loop& loop, std::uint64_t incarnation) : loop_(loop), incarnation_(incarnation) {}

  ~Server() override {
    for (const auto& peer : peers_) peer->connection->abort();
  }

  /// The uptime counts from here, because an earlier directory may have had the address until now.
  /// Nobody can have known a port that the kernel has just picked, so such a directory has had no
  /// predecessor, and counts as old.
  void on_bound(bool port_was_picked) noexcept {
    started_ = Clock::now() - (port_was_picked ? Directory::longest_lease : std::chrono::hours());
  }

  void on_request(ConnectionRequest request) {
    if (const auto allowed = check_greeting(request.greeting()); !allowed)
      return std::move(request).reject(allowed.error().message());
    if (peers_.size() >= most_clients)
      return std::move(request).reject(
          fmt::format("the directory is full: it serves at most {} clients", most_clients));
    const auto welcome = [weak = weak_from_this()](Result<Endpoint> endpoint) {
      const auto connection = RecordConnection::over(std::move(endpoint));
      const auto self = weak.lock();
      if (connection && self) self->welcome(std::make_shared<Peer>(Peer{*connection}));
    };
    std::move(request).accept().then(welcome).detach();
  }

 private:
  using PeerPtr = std::shared_ptr<Peer>;

  void welcome(const PeerPtr& peer) {
    peers_.insert(peer);
    peer->connection->send(record::Welcome{format_version, incarnation_, Clock::now() - started_});
    const auto forget = [weak = weak_from_this(), peer](const Result<void>& ending) {
      if (const auto self = weak.lock()) self->forget(peer, ending);
    };
    spawn(*loop_, &Server::read_from, weak_from_this(), loop_, peer).then(forget).detach();
  }

  static Task<Result<void>> read_from(std::weak_ptr<Server> weak, Ref<Loop> loop, PeerPtr peer) {
    RecordConnection& connection = *peer->connection;
    while (true) {
      if (peer->is_behind()) FERRY_CO_TRY(co_await connection.drained(*loop));
      FERRY_CO_TRY(const Record record, co_await connection.receive());
      const auto self = weak.lock();
      if (!self) co_return {};
      FERRY_CO_TRY(self->handle(peer, record));
    }
  }

  void forget(const PeerPtr& peer, const Result<void>& ending) {
    if (!ending && ending.error().code() == Errc::protocol_error)
      loop_->log().warn("the directory closed the connection from {}: {}",
                        peer->connection->endpoint().peer_address(), ending.error().message());
    peer->connection->abort();
    peers_.erase(peer);
    watchers_.erase(peer);
  }

  Result<void> handle(const PeerPtr& peer, const Record& record) {
    if (const auto* call = std::get_if<record::Call>(&record)) {
      const auto reply = table_.apply(call->request, lease_time());
      peer->connection->send(
          reply ? Record(record::Answer{call->id, *reply})
                : Record(record::Failure{call->id, reply.error().code(), reply.error().message()}));
      after_changes();
    } else if (std::holds_alternative<record::Ping>(record)) {
      peer->connection->send(record);
    } else if (std::holds_alternative<record::Watch>(record) &&
               !std::exchange(peer->has_asked_to_watch, true)) {
      send_snapshot_when_drained(peer);
    } else {
      return make_error(Errc::protocol_error, "it sent a record of kind {} out of turn",
                        record.index());
    }
    return {};
  }

  void send_snapshot_when_drained(const PeerPtr& peer) {
    const auto enlist = [weak = weak_from_this(), peer](const Result<void>&) {
      const auto self = weak.lock();
      if (!self) return;
      self->new_watchers_.push_back(peer);
      self->loop_->schedule(*self);
    };
    peer->connection->drained(*loop_).then(enlist).detach();
  }

  void run() noexcept override {
    if (table_.has_changes()) {
      const Bytes changes = Bytes::copy_of(table_.take_changes());
      std::erase_if(watchers_, [&](const PeerPtr& peer) {
        const bool is_behind = peer->is_behind();
        is_behind ? send_snapshot_when_drained(peer) : peer->connection->send(changes);
        return is_behind;
      });
    }
    if (new_watchers_.empty()) return;
    const Bytes snapshot = Bytes::copy_of(table_.snapshot());
    for (const PeerPtr& peer : std::exchange(new_watchers_, {})) {
      if (!peers_.contains(peer)) continue;
      peer->connection->send(snapshot);
      peer->snapshot_bytes = peer->connection->backlog();
      watchers_.insert(peer);
    }
  }

  /// The time by which leases are measured. It stands still while the directory does.
  TimePoint lease_time() {
    const TimePoint now = Clock::now();
    const Nanoseconds gap = now - std::exchange(last_read_, now);
    lease_time_ += std::min<Nanoseconds>(gap, longest_counted_gap);
    if (gap >= long_gap) table_.extend_leases(lease_time_);
    return lease_time_;
  }

  void after_changes() {
    if (table_.has_changes()) loop_->schedule(*this);
    if (table_.next_expiry() == TimePoint::max()) return;
    const TimePoint due =
        last_read_ + std::min<Nanoseconds>(table_.next_expiry() - lease_time_, tick);
    if (!alarm_.running() || due < alarm_.when()) loop_->start(alarm_, due);
  }

  Ref<Loop> loop_;
  const std::uint64_t incarnation_;
  TimePoint started_ = Clock::now();
  TimePoint last_read_ = started_;
  TimePoint lease_time_ = started_;
  Table table_{wall_clock_seed()};
  std::set<PeerPtr> peers_;
  std::set<PeerPtr> watchers_;
  std::vector<PeerPtr> new_watchers_;
  Alarm alarm_{[this] {
    table_.expire(lease_time());
    after_changes();
  }};
};

}  // namespace

Future<Listener> serve(const Worker& worker, Loop& loop, std::string_view address) {
  const auto random = make_nonce();
  if (!random) return ready_future<Listener>(loop, random.error());
  auto server = std::make_shared<Server>(loop, random->front() | 1);
  const bool picks = trimmed(address).ends_with(":0") && address.find("unix:") == std::string::npos;
  const auto on_bound = [weak = std::weak_ptr(server), picks](Result<Listener> listener) {
    if (const auto bound = weak.lock()) bound->on_bound(picks);
    return listener;
  };
  auto on_request = [server = std::move(server)](ConnectionRequest request) {
    server->on_request(std::move(request));
  };
  return worker.listen(address, std::move(on_request)).then(on_bound);
}

}  // namespace ferry::detail::directory
