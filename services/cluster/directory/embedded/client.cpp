#include "services/cluster/directory/embedded/client.hpp"

#include <algorithm>
#include <array>

#include "core/diagnostics/text.hpp"
#include "core/os/hosts.hpp"
#include "core/runtime/waits.hpp"
#include "ferry/try.hpp"
#include "services/cluster/directory/embedded/connection.hpp"
#include "services/cluster/directory/embedded/table.hpp"

namespace ferry::detail::directory {
namespace {

/// A directory sends its welcome as soon as it has accepted.
constexpr std::chrono::seconds welcome_limit{3};

/// A client that has heard nothing for this long sends a ping.
constexpr std::chrono::milliseconds ping_after{1000};

/// When an answer is overdue by this much, the client dials again. It keeps the old connection
/// until it has a new one, so a directory that is only slow loses no call and sends no snapshot.
constexpr std::chrono::milliseconds redial_after{400};

/// Calls wait in the client while the connection has more than this to send.
constexpr std::size_t most_unsent = std::size_t{1} << 20;

/// A connection on which a directory has sent its welcome.
struct Welcomed {
  std::shared_ptr<RecordConnection> connection;
  std::uint64_t incarnation = 0;
  TimePoint started;  ///< No earlier than the directory's start, by this side's clock.
};

class EmbeddedClient final : public Backend, public std::enable_shared_from_this<EmbeddedClient> {
 public:
  EmbeddedClient(const Worker& worker, Loop& loop, std::string address)
      : Backend(loop), worker_(worker.clone()), address_(std::move(address)) {}

  Task<Result<std::string>> open() override {
    FERRY_CO_TRY(Welcomed first, co_await dial());
    const auto peer = parse_numeric(first.connection->endpoint().peer_address());
    adopt(std::move(first));
    if (!peer || peer->empty() || peer->front().family() == AF_UNIX) co_return std::string();
    co_return host_towards(peer->front());
  }

  Task<Result<Reply>> call(Request request) override {
    const bool is_conditional = request.is_conditional();
    const std::uint64_t id = ++last_call_;
    const Record record = record::Call{id, std::move(request)};
    while (true) {
      while (!current_.connection || current_.connection->backlog() > most_unsent) {
        auto ready = current_.connection ? current_.connection->drained(loop()) : connected();
        FERRY_CO_TRY(co_await ready);
      }
      Future<Reply> answer = future_of(*new PendingAnswer(loop(), id, answers_));
      ask(record);
      auto reply = co_await answer;
      if (reply || reply.error().code() != Errc::peer_lost || is_conditional) co_return reply;
    }
  }

  [[nodiscard]] bool is_disconnected() const noexcept override { return !current_.connection; }

  void stop() override {
    stopped_ = true;
    alarm_.stop();
    stop_dialling();
    if (const auto connection = std::exchange(current_, {}).connection) connection->abort();
  }

 private:
  /// It leaves the map when it ends in any way.
  class PendingAnswer final : public Operation<Reply> {
   public:
    using Map = std::map<std::uint64_t, PendingAnswer*>;
    PendingAnswer(Executor& executor, std::uint64_t id, Map& map)
        : Operation(executor), map_(map), id_(id) {
      map.emplace(id, this);
    }
    void finish(Result<Reply> reply) noexcept {
      map_.erase(id_);
      complete(std::move(reply));
    }

   private:
    [[nodiscard]] std::string waits_for() const override { return "the directory's answer"; }
    void on_abandon() noexcept override { finish(cancel_error("the call")); }
    Map& map_;
    std::uint64_t id_;
  };

  Task<Result<Welcomed>> dial() {
    const std::string greeting = fmt::format("{} {}", greeting_name, format_version);
    auto connecting = worker_.connect(address_, greeting).then(RecordConnection::over);
    FERRY_CO_TRY(auto connection, co_await await_or_cancel(std::move(connecting)));
    auto receiving = spawn(loop(), &RecordConnection::receive, connection).timeout(welcome_limit);
    const auto first = co_await await_or_cancel(std::move(receiving));
    if (!first && (first.error().code() == Errc::peer_lost || first.error().code() == Errc::closed))
      co_return first.error();
    const auto* welcome = first ? std::get_if<record::Welcome>(&*first) : nullptr;
    if (welcome == nullptr || welcome->version != format_version ||
        welcome->uptime < Nanoseconds(0))
      co_return make_error(Errc::protocol_error,
                           "{} is a Ferry listener, but it does not answer as a directory does: "
                           "start one with host_directory or `ferry directory`",
                           in_quotes(address_));
    co_return Welcomed{std::move(connection), welcome->incarnation,
                       Clock::now() - Duration(welcome->uptime).get()};
  }

  void adopt(Welcomed welcomed) {
    if (stopped_) return;
    give_up_connection({Errc::peer_lost, "it was silent"});
    stop_dialling();
    current_ = std::move(welcomed);
    last_failure_.clear();
    on_heard();
    const auto on_end = [self = shared_from_this(),
                         connection = current_.connection](const Result<void>& ending) {
      if (ending || connection != self->current_.connection) return;
      self->give_up_connection(ending.error());
      self->start_dialling();
    };
    spawn(loop(), &EmbeddedClient::read, shared_from_this(), current_.connection)
        .then(on_end)
        .detach();
    if (watching_) ask(record::Watch{});
    finish_all<void>(connection_waiters_, {});
  }

  void give_up_connection(const Error& why) {
    if (!current_.connection) return;
    std::exchange(current_, {}).connection->abort();
    alarm_.stop();
    last_failure_ = why.message();
    const Error lost = make_error(Errc::peer_lost, "lost the connection to the directory at {}: {}",
                                  in_quotes(address_), why.message());
    loop().log().info("{}", lost.message());
    while (!answers_.empty()) answers_.begin()->second->finish(lost);
  }

  Future<void> connected() {
    auto* wait = new Pending<void>(loop(), "the wait for the directory");
    connection_waiters_.push_back(*wait);
    return future_of(*wait);
  }

  void start_watching() override {
    watching_ = true;
    if (current_.connection) ask(record::Watch{});
  }

  // Reading.

  Task<Result<void>> read(std::shared_ptr<RecordConnection> connection) {
    while (true) {
      FERRY_CO_TRY(Record record, co_await connection->receive());
      if (connection != current_.connection) co_return {};
      if (const auto* snapshot = std::get_if<record::Snapshot>(&record)) {
        on_heard();
        FERRY_CO_TRY(co_await read_snapshot(connection, snapshot->entries));
      } else {
        FERRY_CO_TRY(handle(record));
        on_heard();
      }
    }
  }

  Task<Result<void>> read_snapshot(std::shared_ptr<RecordConnection> connection,
                                   std::size_t count) {
    Directory::Snapshot snapshot;
    for (std::size_t bytes = 0; snapshot.entries.size() < count;) {
      FERRY_CO_TRY(Record record, co_await connection->receive());
      if (connection != current_.connection) co_return {};
      on_heard();
      auto* put = std::get_if<record::Put>(&record);
      if (put != nullptr) bytes += put->entry.key.size() + put->entry.value.size();
      if (put == nullptr || count > Table::most_keys || bytes > Table::most_bytes)
        co_return Error(Errc::protocol_error, "its snapshot is malformed");
      snapshot.entries.push_back(std::move(put->entry));
    }
    snapshot.incarnation = current_.incarnation;
    snapshot.uptime = Clock::now() - current_.started;
    report_snapshot(snapshot);
    co_return {};
  }

  Result<void> handle(Record& record) {
    const auto finish = [this](std::uint64_t id, Result<Reply> reply) {
      if (const auto found = answers_.find(id); found != answers_.end())
        found->second->finish(std::move(reply));
    };
    if (auto* answer = std::get_if<record::Answer>(&record)) {
      finish(answer->id, std::move(answer->reply));
    } else if (const auto* failure = std::get_if<record::Failure>(&record)) {
      const bool known = failure->code == Errc::not_found || failure->code == Errc::unsupported ||
                         failure->code == Errc::invalid_argument;
      finish(failure->id,
             Error(known ? failure->code : Errc::refused, printable(failure->message)));
    } else if (const auto* put = std::get_if<record::Put>(&record)) {
      report_put(put->entry);
    } else if (const auto* removal = std::get_if<record::Removal>(&record)) {
      report_removal(removal->key);
    } else if (!std::holds_alternative<record::Ping>(record)) {
      return make_error(Errc::protocol_error, "it sent a record of kind {} out of turn",
                        record.index());
    }
    return {};
  }

  // Noticing silence.

  /// Sends a record that the directory answers.
  void ask(const Record& record) {
    if (!std::exchange(expects_answer_, true)) loop().start(alarm_, Clock::now() + redial_after);
    current_.connection->send(record);
  }

  /// Call it after an answer has been handled, or that answer would still count as expected.
  void on_heard() {
    stop_dialling();
    expects_answer_ = !answers_.empty();
    loop().start(alarm_, Clock::now() + (expects_answer_ ? redial_after : ping_after));
  }

  void on_alarm() {
    loop().defer([self = shared_from_this()] {
      // The alarm runs again if a record has come meanwhile.
      if (self->alarm_.running() || !self->current_.connection) return;
      self->expects_answer_ ? self->start_dialling() : self->ask(record::Ping{});
    });
  }

  // Dialling again.

  void start_dialling() {
    if (stopped_ || diallers_.front().valid()) return;
    ++round_;
    diallers_ = {spawn(loop(), &EmbeddedClient::keep_dialling, shared_from_this(), round_, true),
                 spawn(loop(), &EmbeddedClient::keep_dialling, shared_from_this(), round_, false)};
  }

  void stop_dialling() {
    if (!diallers_.front().valid()) return;
    ++round_;
    for (Future<void>& dialler : diallers_) dialler.cancel();
    diallers_ = {};
  }

  /// Two of these run at once. The patient one waits for each attempt, which on a slow path or at a
  /// busy directory takes long. While it is waiting, the other makes short attempts, because the
  /// kernel pauses for seconds before it repeats a packet that a partition has dropped.
  Task<Result<void>> keep_dialling(std::uint64_t round, bool is_patient) {
    BackOff back_off;
    if (is_patient) patient_since_ = TimePoint::max();
    while (round == round_) {
      const TimePoint now = Clock::now();
      TimePoint next = now + back_off.next();
      if (is_patient || patient_since_ < now - BackOff::longest) {
        auto attempt = spawn(loop(), &EmbeddedClient::dial, shared_from_this());
        if (is_patient) patient_since_ = now;
        if (!is_patient) attempt = std::move(attempt).timeout(BackOff::longest);
        auto welcomed = co_await await_or_cancel(std::move(attempt));
        if (round != round_) break;
        if (welcomed) {
          adopt(std::move(*welcomed));
          break;
        }
        if (is_patient) patient_since_ = TimePoint::max();
        if (is_patient) last_failure_ = welcomed.error().message();
      }
      FERRY_CO_TRY(co_await sleep_until(loop(), next));
    }
    co_return {};
  }

  Worker worker_;
  const std::string address_;
  Welcomed current_;
  bool watching_ = false;
  bool stopped_ = false;

  std::uint64_t last_call_ = 0;
  PendingAnswer::Map answers_;
  List<Pending<void>> connection_waiters_;

  bool expects_answer_ = false;
  Alarm alarm_{[this] { on_alarm(); }};

  std::array<Future<void>, 2> diallers_;
  std::uint64_t round_ = 0;  ///< A dialler of an earlier round has been cancelled.
  TimePoint patient_since_ = TimePoint::max();
};

}  // namespace

std::shared_ptr<Backend> make_embedded_client(const Worker& worker, Loop& loop,
                                              std::string address) {
  return std::make_shared<EmbeddedClient>(worker, loop, std::move(address));
}

}  // namespace ferry::detail::directory
