// Forming a group through the launcher's PMIx server. Each rank publishes its address and asks for
// every other's. A PMIx fence would work too, but could not tell which rank is missing.

#include "services/group/start/meeting.hpp"

#ifdef FERRY_HAS_PMIX

#include <pmix.h>

#include <condition_variable>
#include <deque>
#include <mutex>

#include "core/config/addressing.hpp"
#include "core/diagnostics/text.hpp"
#include "core/os/hosts.hpp"
#include "core/os/interfaces.hpp"
#include "core/runtime/blocking_call.hpp"
#include "services/group/ranks.hpp"

namespace ferry::detail {
namespace {

Result<void> check(pmix_status_t status, std::string_view action) {
  if (status == PMIX_SUCCESS) return {};
  return make_error(Errc::system, "PMIx cannot {}: {}", action, PMIx_Error_string(status));
}

/// This process's PMIx client. PMIx counts its initializations, so MPI can use it at the same time.
struct PmixClient : Immovable {
  ~PmixClient() {
    if (started) PMIx_Finalize(nullptr, 0);
  }

  [[nodiscard]] pmix_proc_t process(pmix_rank_t rank) const {
    pmix_proc_t other = self;
    other.rank = rank;
    return other;
  }

  [[nodiscard]] Result<std::uint32_t> count(const char* key) const {
    const pmix_proc_t job = process(PMIX_RANK_WILDCARD);
    pmix_value_t* value = nullptr;
    FERRY_TRY(check(PMIx_Get(&job, key, nullptr, 0, &value), "tell the job's size"));
    const std::uint32_t number = value->data.uint32;
    PMIX_VALUE_RELEASE(value);
    return number;
  }

  pmix_proc_t self{};
  bool started = false;
  std::uint32_t size = 0;
  bool spans_hosts = false;
};

Result<std::shared_ptr<PmixClient>> start_client() {
  auto client = std::make_shared<PmixClient>();
  FERRY_TRY(check(PMIx_Init(&client->self, nullptr, 0), "reach the launcher"));
  client->started = true;
  FERRY_TRY(client->size, client->count(PMIX_JOB_SIZE));
  FERRY_TRY(const std::uint32_t here, client->count(PMIX_LOCAL_SIZE));
  client->spans_hosts = here < client->size;
  return client;
}

/// Asks for every rank's address at once. The deadline is kept here, because a server may ignore
/// `PMIX_TIMEOUT`, as Slurm's does.
class AddressQueries : Immovable {
 public:
  AddressQueries(const PmixClient& client, std::string key) : key_(std::move(key)) {
    for (pmix_rank_t rank = 0; rank < client.size; ++rank)
      queries_.push_back({this, client.process(rank), {}, false});
    // A server that does honour it ends a request within a second, which is then made again.
    const int seconds = 1;
    PMIx_Info_load(&limit_, PMIX_TIMEOUT, &seconds, PMIX_INT);
  }

  /// The addresses by rank. One is empty if the rank has not published it by the deadline.
  std::vector<std::string> run(pmix_rank_t own_rank, const std::string& own, TimePoint deadline) {
    std::unique_lock lock(mutex_);
    queries_[own_rank].answer = own;
    const auto has_all = [this] {
      return std::ranges::none_of(queries_, &std::string::empty, &Query::answer);
    };
    // Ranks that have published must not be called missing because the deadline is near.
    deadline = std::max(deadline, Clock::now() + std::chrono::seconds(1));
    while (!has_all() && Clock::now() < deadline) {
      for (Query& query : queries_) ask(query, lock);
      answered_.wait_for(lock, std::chrono::milliseconds(20), has_all);
    }
    std::vector<std::string> answers;
    answers.reserve(queries_.size());
    for (const Query& query : queries_) answers.push_back(query.answer);
    return answers;
  }

  /// PMIx cannot withdraw a request, and refers to this object until it answers. So one that still
  /// waits is kept for the life of the process.
  static void retire(std::unique_ptr<AddressQueries> queries) {
    static std::mutex mutex;
    static auto* const kept = new std::vector<std::unique_ptr<AddressQueries>>;
    {
      const std::lock_guard lock(queries->mutex_);
      if (std::ranges::none_of(queries->queries_, &Query::is_pending)) return;
    }
    const std::lock_guard lock(mutex);
    kept->push_back(std::move(queries));
  }

 private:
  struct Query {
    AddressQueries* owner;
    pmix_proc_t process;
    std::string answer;
    bool is_pending;
  };

  void ask(Query& query, std::unique_lock<std::mutex>& lock) {
    if (query.is_pending || !query.answer.empty()) return;
    query.is_pending = true;
    // The answer may come before the call returns.
    lock.unlock();
    const pmix_status_t status =
        PMIx_Get_nb(&query.process, key_.c_str(), &limit_, 1, on_answer, &query);
    lock.lock();
    if (status != PMIX_SUCCESS) query.is_pending = false;
  }

  static void on_answer(pmix_status_t status, pmix_value_t* value, void* data) {
    Query& query = *static_cast<Query*>(data);
    const std::lock_guard lock(query.owner->mutex_);
    query.is_pending = false;
    if (status != PMIX_SUCCESS || value == nullptr) return;
    query.answer = value->type == PMIX_STRING ? value->data.string : "?";
    query.owner->answered_.notify_one();
  }

  const std::string key_;
  pmix_info_t limit_{};
  std::mutex mutex_;
  std::condition_variable answered_;
  std::deque<Query> queries_;
};

Result<Roster> swap_addresses(const PmixClient& client, const WorkerAddress& own,
                              Nanoseconds timeout, TimePoint deadline) {
  // Published values stay for the life of the job, so each meeting has a key of its own.
  static std::atomic<int> meetings{0};
  const std::string key = fmt::format("ferry.address.{}", meetings++);
  std::string text = own.text();
  pmix_value_t value{};
  value.type = PMIX_STRING;
  value.data.string = text.data();
  FERRY_TRY(check(PMIx_Put(PMIX_GLOBAL, key.c_str(), &value), "publish the address"));
  FERRY_TRY(check(PMIx_Commit(), "publish the address"));

  auto queries = std::make_unique<AddressQueries>(client, key);
  const std::vector<std::string> answers = queries->run(client.self.rank, text, deadline);
  AddressQueries::retire(std::move(queries));
  Roster roster;
  roster.rank = static_cast<int>(client.self.rank);
  std::vector<int> missing;
  for (pmix_rank_t rank = 0; rank < client.size; ++rank) {
    const std::string& found = answers[rank];
    if (found.empty()) missing.push_back(static_cast<int>(rank));
    if (!missing.empty()) continue;
    FERRY_TRY(const WorkerAddress address, WorkerAddress::from_bytes(found));
    roster.addresses.push_back(address);
  }
  if (!missing.empty()) return never_arrived(missing, timeout);
  return roster;
}

/// Where a rank of a job on several hosts listens: at the address of its host's name, unless that
/// is loopback or not on this host. Then it is on every interface.
Task<Result<std::string>> hosts_for_wide_job(Loop& loop, Nanoseconds limit) {
  const std::string name = own_host_name();
  const auto addresses = co_await resolve(loop, with_port(name, 0)).timeout(limit);
  const std::vector<std::string> hosts = external_hosts();
  if (addresses) {
    for (const SocketAddress& address : *addresses) {
      if (std::ranges::count(hosts, host_of(address)) > 0) co_return host_of(address);
    }
  }
  if (!hosts.empty()) co_return joined(hosts, " ");
  co_return make_error(
      Errc::not_found,
      "the job spans hosts, but {} has no address beyond loopback; set worker_host",
      in_quotes(name));
}

}  // namespace

bool has_pmix() noexcept { return true; }

Task<Result<Roster>> meet_through_pmix(const Worker& worker, Nanoseconds timeout) {
  const auto& state = Access::state(worker);
  const Settings& settings = state->context().settings();
  const TimePoint deadline = Clock::now() + timeout;
  // Only a launcher that hangs takes this long.
  const Nanoseconds limit = timeout + settings.connect_timeout;
  auto starting = BlockingCall<std::shared_ptr<PmixClient>>::create(state->loop(), "starting PMIx",
                                                                    start_client)
                      .timeout(limit);
  FERRY_CO_TRY(auto client, co_await starting);
  std::string hosts;
  if (client->spans_hosts && chooses_own_host(settings)) {
    FERRY_CO_TRY(hosts, co_await hosts_for_wide_job(state->loop(), timeout / 4));
  }
  FERRY_CO_TRY(const WorkerAddress own, co_await AddressListeners::address_of(state, hosts));
  auto work = [client = std::move(client), own, timeout, deadline]() mutable {
    return swap_addresses(*std::exchange(client, nullptr), own, timeout, deadline);
  };
  auto exchanging =
      BlockingCall<Roster>::create(state->loop(), "the exchange of addresses", std::move(work))
          .timeout(limit);
  co_return co_await exchanging;
}

}  // namespace ferry::detail

#else

namespace ferry::detail {

bool has_pmix() noexcept { return false; }

Task<Result<Roster>> meet_through_pmix(const Worker& /*worker*/, Nanoseconds /*timeout*/) {
  co_return Error(Errc::unsupported, "the launcher speaks PMIx, and this build of Ferry has none");
}

}  // namespace ferry::detail

#endif
