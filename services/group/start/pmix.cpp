// Forming a group through the launcher's PMIx server. Each rank publishes its address and asks for
// every other's. A PMIx fence would work too, but could not tell which rank is missing.

#include "services/group/launchers.hpp"

#ifdef FERRY_HAS_PMIX

#include <pmix.h>

#include "core/os/hosts.hpp"
#include "core/runtime/blocking_call.hpp"
#include "services/group/ranks.hpp"

namespace ferry::detail {
namespace {

Result<void> check(pmix_status_t status, std::string_view action) {
  if (status == PMIX_SUCCESS) return {};
  return make_error(Errc::system, "PMIx cannot {}: {}", action, PMIx_Error_string(status));
}

/// This process's PMIx client. PMIx counts its initializations, so MPI can use it at the same time.
struct Client : Immovable {
  ~Client() {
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

Result<std::shared_ptr<Client>> start_client() {
  auto client = std::make_shared<Client>();
  FERRY_TRY(check(PMIx_Init(&client->self, nullptr, 0), "reach the launcher"));
  client->started = true;
  FERRY_TRY(client->size, client->count(PMIX_JOB_SIZE));
  FERRY_TRY(const std::uint32_t here, client->count(PMIX_LOCAL_SIZE));
  client->spans_hosts = here < client->size;
  return client;
}

/// Empty if the rank has not published it by the deadline.
std::string ask(const Client& client, pmix_rank_t rank, const std::string& key,
                TimePoint deadline) {
  const pmix_proc_t other = client.process(rank);
  do {
    // PMIx counts in seconds, and 0 would mean for ever.
    const int seconds = 1;
    pmix_info_t limit{};
    PMIx_Info_load(&limit, PMIX_TIMEOUT, &seconds, PMIX_INT);
    pmix_value_t* value = nullptr;
    if (PMIx_Get(&other, key.c_str(), &limit, 1, &value) == PMIX_SUCCESS) {
      std::string text = value->type == PMIX_STRING ? value->data.string : "?";
      PMIX_VALUE_RELEASE(value);
      return text;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  } while (Clock::now() < deadline);
  return "";
}

Result<Roster> swap_addresses(const Client& client, const WorkerAddress& own, Nanoseconds timeout) {
  const TimePoint deadline = Clock::now() + timeout;
  // Published values stay for the life of the job, so each meeting has a key of its own.
  static std::atomic<int> meetings{0};
  const std::string key = fmt::format("ferry.address.{}", meetings++);
  std::string text = own.text();
  pmix_value_t value{};
  value.type = PMIX_STRING;
  value.data.string = text.data();
  FERRY_TRY(check(PMIx_Put(PMIX_GLOBAL, key.c_str(), &value), "publish the address"));
  FERRY_TRY(check(PMIx_Commit(), "publish the address"));

  Roster roster;
  roster.rank = static_cast<int>(client.self.rank);
  std::vector<int> missing;
  for (pmix_rank_t rank = 0; rank < client.size; ++rank) {
    const std::string found = rank == client.self.rank ? text : ask(client, rank, key, deadline);
    if (found.empty()) missing.push_back(static_cast<int>(rank));
    if (!missing.empty()) continue;
    FERRY_TRY(const WorkerAddress address, WorkerAddress::from_bytes(found));
    roster.addresses.push_back(address);
  }
  if (!missing.empty()) return never_arrived(missing, timeout);
  return roster;
}

}  // namespace

Task<Result<Roster>> meet_through_pmix(const Worker& worker, Nanoseconds timeout) {
  const auto& state = Access::state(worker);
  FERRY_CO_TRY(auto client, co_await BlockingCall<std::shared_ptr<Client>>::create(
                                state->loop(), "starting PMIx", start_client));
  const std::string host = client->spans_hosts ? own_host_name() : "";
  FERRY_CO_TRY(const WorkerAddress own, co_await AddressListeners::address_of(state, host));
  auto work = [client = std::move(client), own, timeout]() mutable {
    return swap_addresses(*std::exchange(client, nullptr), own, timeout);
  };
  auto exchanging =
      BlockingCall<Roster>::create(state->loop(), "the exchange of addresses", std::move(work));
  co_return co_await exchanging;
}

}  // namespace ferry::detail

#else

namespace ferry::detail {

Task<Result<Roster>> meet_through_pmix(const Worker& /*worker*/, Nanoseconds /*timeout*/) {
  co_return Error(Errc::unsupported, "the launcher speaks PMIx, and this build of Ferry has none");
}

}  // namespace ferry::detail

#endif
