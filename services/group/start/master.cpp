// Forming a group at MASTER_ADDR. Each other rank connects to rank 0, with its rank and its worker
// address in the greeting. Rank 0 answers with success or an error, and then with all addresses.

#include "core/os/hosts.hpp"
#include "services/group/launchers.hpp"
#include "services/group/outcome.hpp"
#include "services/group/ranks.hpp"

namespace ferry::detail {
namespace {

using namespace std::chrono_literals;

constexpr Tag outcome_tag = "verdict";
constexpr Tag addresses_tag = "addresses";

/// How much longer than its timeout a rank waits for rank 0 to say who is missing.
constexpr auto outcome_grace = 2s;

/// Rank 0's record of the ranks that have connected. Its deadline is the earliest of theirs.
struct Arrivals {
  Arrivals(Loop& its_loop, int size, Nanoseconds its_timeout)
      : loop(its_loop),
        addresses(static_cast<std::size_t>(size)),
        timeout(its_timeout),
        deadline(Clock::now() + its_timeout) {}

  Result<void> enter(const std::string& greeting) {
    int rank = 0;
    int size = 0;
    Nanoseconds::rep its_timeout = 0;
    Nanoseconds::rep left = 0;
    std::string text;
    if (!unpack(greeting, rank, size, its_timeout, left, text) || rank < 0 || rank >= size)
      return Error(Errc::refused, "a group is meeting at this address");
    if (size != std::ssize(addresses))
      return make_error(Errc::refused, "WORLD_SIZE is {} at rank 0, and {} at rank {}",
                        addresses.size(), size, rank);
    auto& entry = addresses[static_cast<std::size_t>(rank)];
    if (entry) return make_error(Errc::refused, "another process has RANK {}", rank);
    FERRY_TRY(entry, WorkerAddress::from_bytes(text));
    if (Nanoseconds(left) < deadline - Clock::now()) {
      deadline = Clock::now() + Nanoseconds(std::max<Nanoseconds::rep>(left, 0));
      timeout = Nanoseconds(its_timeout);
    }
    return {};
  }

  [[nodiscard]] std::vector<int> missing() const {
    std::vector<int> ranks;
    for (std::size_t rank = 0; rank < addresses.size(); ++rank) {
      if (!addresses[rank]) ranks.push_back(static_cast<int>(rank));
    }
    return ranks;
  }

  Loop& loop;
  std::vector<std::optional<WorkerAddress>> addresses;
  std::vector<Future<Endpoint>> accepts;
  Nanoseconds timeout;
  TimePoint deadline;
  List<Pending<void>> waiting;  ///< Woken each time a rank arrives.
};

Task<void> tell_all(std::vector<Endpoint> ranks, const Result<void>& outcome,
                    const Roster& roster) {
  std::string text;
  for (const WorkerAddress& address : roster.addresses) text += address.text() + ' ';
  const Bytes list = Bytes::copy_of(text);
  std::vector<Future<void>> closes;
  for (Endpoint& rank : ranks) {
    ignore(rank.send_copy(outcome_tag, encode_outcome(outcome)));
    if (outcome) ignore(rank.send(addresses_tag, list).then([](const auto&) {}));
    closes.push_back(std::move(rank).close());
  }
  // Failures are ignored: a rank that has died meanwhile is noticed when it is first needed.
  for (Future<void>& closing : closes) static_cast<void>(co_await closing);
}

Task<Result<Roster>> gather(const Worker& worker, const Meeting& meeting, const WorkerAddress& own,
                            Nanoseconds timeout) {
  const auto arrivals =
      std::make_shared<Arrivals>(Access::state(worker)->loop(), meeting.size, timeout);
  arrivals->addresses.front() = own;
  const auto screen = [arrivals](ConnectionRequest request) {
    if (const auto entered = arrivals->enter(request.greeting()); !entered)
      return std::move(request).reject(entered.error().message());
    arrivals->accepts.push_back(std::move(request).accept());
    finish_all<void>(arrivals->waiting, {});
  };
  FERRY_CO_TRY(Listener listener, co_await worker.listen(meeting.address, screen));
  while (std::ssize(arrivals->accepts) + 1 < meeting.size && Clock::now() < arrivals->deadline) {
    auto* entry = new Pending<void>(arrivals->loop, "the wait for a rank");
    arrivals->waiting.push_back(*entry);
    static_cast<void>(co_await future_of(*entry).timeout(arrivals->deadline - Clock::now()));
  }
  std::vector<Endpoint> ranks;
  // More ranks may connect while this loop waits.
  while (!arrivals->accepts.empty()) {
    Future<Endpoint> accepting = std::move(arrivals->accepts.back());
    arrivals->accepts.pop_back();
    auto endpoint = co_await accepting;
    if (endpoint) ranks.push_back(std::move(*endpoint));
  }
  const std::vector<int> missing = arrivals->missing();
  const Result<void> outcome =
      missing.empty() ? Result<void>() : never_arrived(missing, arrivals->timeout);
  // Close before answering. Otherwise a rank that goes straight on to form its next group could
  // reach this listener.
  FERRY_CO_TRY(co_await std::move(listener).close());
  Roster roster;
  for (const auto& address : arrivals->addresses) roster.addresses.push_back(address.value_or(own));
  co_await tell_all(std::move(ranks), outcome, roster);
  FERRY_CO_TRY(outcome);
  co_return roster;
}

Task<Result<Endpoint>> reach_master(const Worker& worker, const Meeting& meeting,
                                    const WorkerAddress& own, Nanoseconds timeout,
                                    TimePoint deadline) {
  for (Nanoseconds pause = 2ms;; pause = std::min<Nanoseconds>(2 * pause, 200ms)) {
    const Nanoseconds left = deadline - Clock::now();
    const std::string entry =
        pack(meeting.rank, meeting.size, timeout.count(), left.count(), own.text());
    auto master = co_await worker.connect(meeting.address, entry).timeout(left + outcome_grace);
    if (master) co_return std::move(master);
    const Error& error = master.error();
    // `refused` from the system, unlike a rejection by rank 0, means that nothing listens there
    // yet.
    const bool absent = error.code() == Errc::timed_out ||
                        (error.code() == Errc::refused && error.error_code() != Errc::refused);
    if (!absent) co_return error;
    if (Clock::now() >= deadline)
      co_return Error(Errc::timed_out,
                      never_arrived({0}, timeout).message() + ": " + error.message());
    FERRY_CO_TRY(co_await worker.sleep(pause));
  }
}

Task<Result<Roster>> enrol(const Worker& worker, const Meeting& meeting, const WorkerAddress& own,
                           Nanoseconds timeout) {
  const TimePoint deadline = Clock::now() + timeout;
  FERRY_CO_TRY(const Endpoint master,
               co_await reach_master(worker, meeting, own, timeout, deadline));
  const auto outcome =
      co_await master.recv(outcome_tag).timeout(deadline + outcome_grace - Clock::now());
  if (!outcome) co_return outcome.error().within("rank 0 did not answer");
  FERRY_CO_TRY(decode_outcome(outcome));
  FERRY_CO_TRY(const Message list, co_await master.recv(addresses_tag));
  Roster roster;
  roster.rank = meeting.rank;
  for (const std::string& text : words(list.data.text())) {
    FERRY_CO_TRY(const WorkerAddress address, WorkerAddress::from_bytes(text));
    roster.addresses.push_back(address);
  }
  co_return roster;
}

}  // namespace

Task<Result<Roster>> meet_at_master(const Worker& worker, const Meeting& meeting,
                                    Nanoseconds timeout) {
  const auto& state = Access::state(worker);
  const auto master = co_await resolve(state->loop(), meeting.address);
  if (!master) co_return master.error().within("MASTER_ADDR");
  // A name may resolve to an address family that is switched off on this host, so try each address.
  Result<std::string> host = host_towards(master->front());
  for (std::size_t index = 1; !host && index < master->size(); ++index)
    host = host_towards((*master)[index]);
  FERRY_CO_TRY(host);
  FERRY_CO_TRY(const WorkerAddress own, co_await AddressListeners::address_of(state, *host));
  auto part = meeting.rank == 0 ? gather(worker, meeting, own, timeout)
                                : enrol(worker, meeting, own, timeout);
  co_return co_await std::move(part);
}

}  // namespace ferry::detail
