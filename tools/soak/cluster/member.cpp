#include "tools/soak/cluster/member.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <ferry/topic.hpp>
#include <map>
#include <set>

#include "tools/soak/cluster/holder_check.hpp"

namespace ferry::soak {
namespace {

using namespace std::chrono_literals;

constexpr auto member_lease = 1000ms;

/// No call, and no return to normal after the last fault, may take longer.
constexpr auto cluster_patience = 30s;

constexpr int events_in_a_burst = 16;

caf::behavior number_echo(caf::event_based_actor* /*self*/, std::int32_t /*unused*/) {
  return {[](std::int64_t number) { return number; }};
}

Context cluster_context(std::uint32_t life) {
  const Config config = Config()
                            .set("secret", "only on loopback, and only for a soak's cluster")
                            .set("transports", life % 2 == 0 ? "tcp" : "shm, tcp")
                            .set("progress", "blocking")
                            .set("heartbeat_timeout", life % 3 == 0 ? "500ms" : "2s")
                            .set("connect_timeout", "2s")
                            .set("close_timeout", "2s")
                            .set("log_level", "off");
  const auto customize = [](caf::actor_system_config& caf) {
    caf.add_actor_type("echo", number_echo);
  };
  return create_context(customize, config).expect("start");
}

std::string name_of_life(std::uint32_t life) { return fmt::format("life {}", life); }

/// All its tasks run on one worker.
class ClusterTraffic {
 public:
  ClusterTraffic(Ledger& ledger, std::uint32_t life, const Worker& worker, const Cluster& cluster)
      : ledger_(ledger),
        books_(ledger.cluster),
        life_(life),
        worker_(worker),
        cluster_(cluster),
        topic_(Topic::open(cluster, "numbers").expect("open the topic")),
        holder_(books_, life, member_lease) {}

  Task<void> run(std::promise<void>* settled) {
    std::vector<Future<void>> endless;
    endless.push_back(worker_.spawn(&ClusterTraffic::tick, this));
    endless.push_back(checked("following the members", follow_members()));
    endless.push_back(checked("subscribing", listen(Overflow::hold)));
    endless.push_back(checked("subscribing", listen(Overflow::drop)));
    std::vector<Future<void>> ending;
    ending.push_back(checked("offering the actors", offer_actors()));
    ending.push_back(checked("publishing", publish()));
    ending.push_back(checked("asking the singleton", ask_singleton()));
    ending.push_back(checked("asking the members", ask_members()));
    while (!ledger_.stop_sending) static_cast<void>(co_await worker_.sleep(10ms));
    co_await settle();
    settled->set_value();
    for (Future<void>& task : ending) static_cast<void>(co_await task);
    for (Future<void>& task : endless) {
      task.cancel();
      static_cast<void>(co_await task);
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  Future<void> checked(const char* what, Task<Result<void>> task) {
    return worker_.spawn(std::move(task)).then([this, what](const Result<void>& outcome) {
      if (!outcome && outcome != Errc::cancelled)
        books_.report(ClusterFault::call, life_, outcome.error().within(what).message());
    });
  }

  Task<Result<void>> tick() {
    while (true) {
      holder_.tick();
      FERRY_CO_TRY(co_await worker_.sleep(HolderCheck::tick_interval));
    }
  }

  Task<Result<void>> follow_members() {
    const MemberEvents events = cluster_.events();
    while (true) {
      FERRY_CO_TRY(const MemberEvent event, co_await events.next());
      books_.count(ClusterWork::member_events);
      const std::string& name = event.member.name;
      const bool may_go = event.kind == MemberEvent::Kind::lost ||
                          (event.kind == MemberEvent::Kind::left && ledger_.stop_serving);
      const bool in_order = event.kind == MemberEvent::Kind::joined
                                ? members_.insert(name).second
                                : members_.erase(name) == 1 && may_go;
      if (!in_order) {
        books_.report(ClusterFault::member_order, life_,
                      fmt::format("{} {}", name, to_string(event.kind)));
      }
    }
  }

  Task<Result<void>> offer_actors() {
    const auto start = [this](std::uint64_t fencing_number) -> Result<caf::actor> {
      FERRY_TRY(caf::actor actor, spawn(worker_, number_echo, 0));
      holder_.on_start(fencing_number);
      actor->attach_functor([this] { holder_.on_exit(); });
      return actor;
    };
    FERRY_CO_TRY(co_await cluster_.singleton("singleton", start));
    FERRY_CO_TRY(const caf::actor own, spawn(worker_, number_echo, 0));
    const std::string name = name_of_life(life_);
    co_return co_await cluster_.publish(name, own);
  }

  Task<Result<void>> publish() {
    for (std::uint64_t number = 0; !ledger_.stop_serving;) {
      std::vector<Future<void>> burst;
      while (burst.size() < events_in_a_burst)
        burst.push_back(topic_.publish(life_, ++number).timeout(cluster_patience));
      for (Future<void>& event : burst) FERRY_CO_TRY(co_await event);
      FERRY_CO_TRY(co_await worker_.sleep(50ms));
    }
    co_return {};
  }

  /// The subscriber that drops has no room for a whole burst.
  Task<Result<void>> listen(Overflow overflow) {
    const SubscribeOptions options{.overflow = overflow, .max_events = events_in_a_burst / 2};
    FERRY_CO_TRY(const Subscription subscription, co_await topic_.subscribe(options));
    std::map<std::uint32_t, std::uint64_t> last_numbers;
    for (std::uint64_t missing = 0;;) {
      FERRY_CO_TRY(const caf::message event, co_await subscription.next());
      const auto publisher = event.get_as<std::uint32_t>(0);
      const auto number = event.get_as<std::uint64_t>(1);
      const std::uint64_t last = last_numbers.try_emplace(publisher, number - 1).first->second;
      last_numbers[publisher] = number;
      const std::uint64_t gap = number > last ? number - last - 1 : 0;
      const bool may_miss = overflow == Overflow::drop || subscription.interruptions() > 0;
      if (number <= last || missing + gap > subscription.dropped() || (gap > 0 && !may_miss)) {
        books_.report(ClusterFault::topic_order, life_,
                      fmt::format("event {} of life {} came after {}, with {} missing before, {} "
                                  "counted as dropped and {} interruptions",
                                  number, publisher, last, missing, subscription.dropped(),
                                  subscription.interruptions()));
      } else {
        missing += gap;
        books_.count(ClusterWork::dropped, gap);
      }
      books_.count(ClusterWork::events);
      if (overflow == Overflow::hold) proven_.insert("an event of " + name_of_life(publisher));
      if (overflow == Overflow::drop) FERRY_CO_TRY(co_await worker_.sleep(1ms));
    }
  }

  /// A request may fail, as its actor may be lost at any time. It must end, and not answer wrongly.
  Task<Result<void>> book(Future<std::int64_t> request, std::int64_t number, std::string who) {
    const auto start = Clock::now();
    const auto answer = co_await std::move(request).timeout(cluster_patience);
    if (Clock::now() - start >= cluster_patience || (answer && *answer != number))
      co_return Error(Errc::protocol_error, who + " gave a wrong answer, or none in time");
    if (answer) {
      books_.count(ClusterWork::answers);
      proven_.insert("an answer of " + who);
    }
    co_return co_await worker_.sleep(10ms);
  }

  Task<Result<void>> ask_singleton() {
    const NameRef<> singleton = cluster_.follow("singleton");
    for (std::int64_t number = 0; !ledger_.stop_serving; ++number) {
      auto booking = book(singleton.request<std::int64_t>(number), number, "the singleton");
      FERRY_CO_TRY(co_await std::move(booking));
    }
    co_return {};
  }

  /// By its name, or else by spawning an actor there.
  Task<Result<std::int64_t>> ask_member(std::string name, std::int64_t number) {
    const Placement where{.member = name, .linked = true};
    auto finding = number % 3 == 0 ? cluster_.spawn(where, "echo", 0) : cluster_.lookup(name);
    FERRY_CO_TRY(const caf::actor actor, co_await finding);
    const auto answer = co_await request<std::int64_t>(worker_, actor, number);
    if (number % 3 == 0) caf::anon_send_exit(actor, caf::exit_reason::user_shutdown);
    co_return answer;
  }

  Task<Result<void>> ask_members() {
    for (std::int64_t number = 0; !ledger_.stop_serving; ++number) {
      const std::string name =
          name_of_life(books_.lives.at(static_cast<std::size_t>(number) % node_count));
      const std::string who = number % 3 == 0 ? "an actor spawned on " + name : name;
      auto booking = book(worker_.spawn(ask_member(name, number)), number, who);
      FERRY_CO_TRY(co_await std::move(booking));
    }
    co_return {};
  }

  /// Empty once the members are the living ones, and each has been heard from in every way.
  [[nodiscard]] std::string what_is_missing() const {
    std::set<std::string> living;
    for (const auto& life : books_.lives) living.insert(name_of_life(life));
    if (living != members_) return "the right members";
    for (const std::string& name : living) {
      for (const char* way : {"an event of ", "an answer of ", "an answer of an actor spawned on "})
        if (!proven_.contains(way + name)) return way + name;
    }
    return proven_.contains("an answer of the singleton") ? "" : "an answer of the singleton";
  }

  Task<void> settle() {
    proven_.clear();
    const auto deadline = Clock::now() + cluster_patience;
    while (!what_is_missing().empty()) {
      if (Clock::now() > deadline)
        co_return books_.report(ClusterFault::unsettled, life_, "it lacks " + what_is_missing());
      static_cast<void>(co_await worker_.sleep(10ms));
    }
  }

  Ledger& ledger_;
  ClusterBooks& books_;
  std::uint32_t life_;
  const Worker& worker_;
  const Cluster& cluster_;
  Topic topic_;
  HolderCheck holder_;
  std::set<std::string> members_;  ///< As the events tell.
  std::set<std::string> proven_;   ///< What has come, since the last fault once that is past.
};

}  // namespace

void run_member(Ledger& ledger, std::uint32_t life, const std::string& directory,
                std::promise<void> settled) {
  const Context context = cluster_context(life);
  const Worker worker = context.spawn_worker().expect("spawn a worker");
  const ClusterOptions options{
      .directory = directory, .name = name_of_life(life), .lease = member_lease};
  const Cluster cluster = Cluster::join(worker, options).wait().expect("join");
  ClusterTraffic traffic(ledger, life, worker, cluster);
  worker.block_on(&ClusterTraffic::run, &traffic, &settled).expect("run the cluster's traffic");
  cluster.clone().leave().wait().expect("leave");
  static_cast<void>(worker.clone().close().wait());
}

void run_directory(const std::string& address) {
  const Context context = cluster_context(1);
  const Worker worker = context.spawn_worker().expect("spawn a worker");
  const Listener listener = host_directory(worker, address).wait().expect("host the directory");
  while (true) ::pause();
}

}  // namespace ferry::soak
