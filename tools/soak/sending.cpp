#include "tools/soak/sending.hpp"

#include <fmt/format.h>

#include <random>

#include "tools/soak/producers.hpp"

namespace ferry::soak {
namespace {

using namespace std::chrono_literals;
using Random = std::mt19937_64;

/// Far longer than a freeze, a heartbeat timeout, or a turn on a loaded machine.
constexpr std::chrono::seconds longest_stall{20};

void plan(Entry& entry, Random& random, bool as_group) {
  const auto any_consumer = [&random] {
    return random() % 3 == 0 ? Flow::none
                             : static_cast<Flow>(random() % static_cast<std::size_t>(Flow::calls));
  };
  entry.slow = any_consumer();
  entry.stopped = any_consumer();
  for (Account& account : entry.accounts)
    account.planned = 1 + static_cast<std::uint32_t>(random() % (most_messages / 2));
  entry.of(Flow::collectives).planned = as_group ? 24 : 0;
  if (entry.stopped != Flow::none) entry.of(entry.stopped).planned = most_messages;
}

}  // namespace

/// The sending side of one connection.
class Sending {
 public:
  Sending(Connection& connection, Random& random)
      : connection_(connection),
        entry_(connection.entry),
        peer_(connection.peer),
        random_(random) {}

  Task<bool> run() {
    for (std::size_t index = 0; index < flow_count; ++index) {
      producers_.push_back(connection_.worker.spawn([this, index, seed = random_()] {
        return run_producer(static_cast<Flow>(index), seed);
      }));
    }
    const bool progressed = co_await watch_progress();
    ending_ = true;
    bool confirmed = false;
    if (progressed) confirmed = co_await finish();
    peer_.clone().abort();
    for (Future<void>& producer : producers_) static_cast<void>(co_await std::move(producer));
    co_return confirmed;
  }

 private:
  using Counts = std::array<std::uint32_t, flow_count>;

  Task<void> run_producer(Flow flow, std::uint64_t seed) {
    const auto outcome = co_await produce(connection_, flow, seed);
    if (!outcome && !ending_ && peer_.is_open())
      connection_.ledger.report(Fault::failed_while_open, connection_.index,
                                to_string(outcome.error()));
  }

  /// With a stopped flow, every other has to get all the way to its consumer.
  [[nodiscard]] bool is_done(Flow flow) const {
    const Flow stopped = entry_.stopped;
    // Calls keep their order with the other active messages.
    if (stopped == Flow::active_messages && (flow == Flow::calls || flow == Flow::call_streams))
      return true;
    const Account& account = entry_.of(flow);
    return producers_.at(static_cast<std::size_t>(flow)).ready() &&
           (stopped == Flow::none || flow == stopped || flow >= Flow::calls ||
            account.next == account.sent);
  }

  /// False if the connection has ended, or if the flows that have a consumer have stalled.
  Task<bool> watch_progress() {
    std::uint64_t most_progress = 0;
    auto last_progress = std::chrono::steady_clock::now();
    while (peer_.is_open()) {
      std::uint64_t progress = 0;
      std::string unfinished;
      for (std::size_t index = 0; index < flow_count; ++index) {
        const Account& account = entry_.accounts.at(index);
        progress += account.sent + account.next;
        if (!is_done(static_cast<Flow>(index)))
          unfinished += fmt::format("{}; ", flow_names.at(index));
      }
      if (unfinished.empty()) co_return true;
      const auto now = std::chrono::steady_clock::now();
      if (std::exchange(most_progress, progress) < progress) last_progress = now;
      if (now - last_progress > longest_stall) {
        co_await report_stall(std::move(unfinished));
        break;
      }
      if (random_() % 8 == 0) static_cast<void>(co_await flush(5ms));
      static_cast<void>(co_await connection_.worker.sleep(3ms));
    }
    co_return false;
  }

  /// Mostly lets the stopped consumer go first, and then closes, or flushes and aborts.
  Task<bool> finish() {
    const std::uint64_t way = random_() % 8;
    entry_.resumed = way > 0;
    if (way < 5) {
      const Counts before = sent();
      const auto closed = co_await peer_.clone().close();
      if (closed) confirm(before);
      co_return closed.ok();
    }
    const auto flushed = co_await flush(longest_stall);
    if (!flushed && flushed.error().code() == Errc::timed_out) co_await report_stall("a flush; ");
    co_return flushed.ok();
  }

  Task<Result<void>> flush(std::chrono::milliseconds limit) {
    const Counts before = sent();
    FERRY_CO_TRY(co_await peer_.flush().timeout(limit));
    confirm(before);
    co_return {};
  }

  [[nodiscard]] Counts sent() const {
    Counts counts{};
    for (std::size_t index = 0; index < flow_count; ++index)
      counts.at(index) = entry_.accounts.at(index).sent;
    return counts;
  }

  void confirm(const Counts& counts) {
    for (std::size_t index = 0; index < flow_count; ++index)
      entry_.accounts.at(index).confirmed = counts.at(index);
  }

  Task<void> report_stall(std::string unfinished) {
    const auto info = co_await peer_.describe();
    const Flow stopped = entry_.stopped;
    const std::string details = fmt::format(
        "{}stopped: {}; receiver's life: {}\n{}", unfinished,
        stopped == Flow::none ? "none" : flow_names.at(static_cast<std::size_t>(stopped)),
        entry_.receiver.load(), info ? to_string(*info) : "");
    connection_.ledger.report(Fault::stalled, connection_.index, details);
  }

  Connection& connection_;
  Entry& entry_;
  const Endpoint& peer_;
  Random& random_;
  std::vector<Future<void>> producers_;
  bool ending_ = false;
};

namespace {

/// The greeting is the entry's index, and for a group the dialler's worker address.
Task<Result<Connection>> dial(Ledger& ledger, std::uint32_t index, const Worker& worker,
                              const std::string& address, bool as_group) {
  std::string greeting = std::to_string(index);
  std::vector<WorkerAddress> members;
  if (as_group) {
    FERRY_CO_TRY(WorkerAddress own, co_await worker.address());
    greeting += " " + own.text();
    members.push_back(std::move(own));
  }
  FERRY_CO_TRY(Endpoint peer, co_await worker.connect(address, greeting));
  Connection connection(ledger, index, std::move(peer));
  if (as_group) {
    FERRY_CO_TRY(const Message answer, co_await connection.peer.recv("address"));
    FERRY_CO_TRY(WorkerAddress other, WorkerAddress::from_bytes(answer.data.text()));
    members.push_back(std::move(other));
    FERRY_CO_TRY(co_await connection.move_to_group(0, std::move(members)));
  }
  while (connection.entry.receiver == 0) {
    if (!connection.peer.is_open()) co_return Error(Errc::peer_lost, "it never became ready");
    FERRY_CO_TRY(co_await worker.sleep(1ms));
  }
  co_return connection;
}

}  // namespace

Task<bool> dial_and_send(Ledger& ledger, Worker worker, std::vector<std::string> addresses,
                         bool as_group) {
  const std::uint32_t index = ledger.used++;
  Entry& entry = ledger.entries.at(index);
  Random random(index);
  plan(entry, random, as_group);
  worker.on_am(callback_id, [](const ActiveMessage&) { return Bytes(); });
  auto connection =
      co_await dial(ledger, index, worker, addresses[random() % addresses.size()], as_group);
  if (!connection) {
    static_cast<void>(co_await worker.sleep(20ms));
    co_return false;
  }
  Sending sending(*connection, random);
  const bool confirmed = co_await sending.run();
  entry.told_of_failure = !confirmed;
  co_return confirmed;
}

}  // namespace ferry::soak
