// The member that hosts the directory, supervises the service, sends it orders and kills its node.

#include <iostream>
#include <map>
#include <optional>
#include <set>

#include "../child.hpp"
#include "orders.hpp"

namespace orders {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::size_t order_count = 2000;
constexpr std::size_t clients = 8;

/// All of it runs on one worker, so nothing here needs a lock.
class Front {
 public:
  Front(ferry::Worker worker, ferry::Cluster cluster, std::map<std::string, Child>& processes)
      : worker_(std::move(worker)),
        cluster_(std::move(cluster)),
        service_(cluster_.follow("orders")),
        processes_(processes) {}

  ferry::Task<ferry::Result<void>> run() {
    FERRY_CO_TRY(co_await await_members());
    FERRY_CO_TRY(const auto topic, ferry::Topic::open(cluster_, "recorded"));
    FERRY_CO_TRY(const auto subscription, co_await topic.subscribe());
    auto hearing = worker_.spawn(&Front::hear, this, &subscription);
    FERRY_CO_TRY(const caf::actor supervisor, co_await supervise());

    std::vector<ferry::Future<void>> ordering;
    while (ordering.size() < clients) ordering.push_back(worker_.spawn(&Front::send_orders, this));
    for (auto& client : ordering) FERRY_CO_TRY(co_await client);
    FERRY_CO_TRY(const Book book, co_await service_.request<Book>(get_atom_v));
    FERRY_CO_TRY(check_answers_against(book));
    FERRY_CO_TRY(const std::vector<std::string> heard, co_await hearing);
    if (heard != book.orders) co_return failure("the topic's events differ from the orders");
    std::cout << "the topic carried all " << heard.size() << " in order\n";
    co_return co_await ferry::remove_child(worker_, supervisor, "service");
  }

 private:
  static ferry::Error failure(const std::string& text) { return {ferry::Errc::system, text}; }

  ferry::Task<ferry::Result<void>> await_members() {
    const ferry::MemberEvents events = cluster_.events();
    while (cluster_.members().size() <= processes_.size()) FERRY_CO_TRY(co_await events.next());
    std::cout << "members:";
    for (const ferry::MemberInfo& member : cluster_.members()) std::cout << ' ' << member.name;
    std::cout << '\n' << std::flush;
    co_return {};
  }

  ferry::Task<ferry::Result<caf::actor>> supervise() {
    FERRY_CO_TRY(const caf::actor journal, co_await cluster_.watch("journal"));
    const ferry::Placement where{.labels = {{"role", "host"}}, .publish_as = "orders"};
    const auto start = [this, where, journal] { return cluster_.spawn(where, "service", journal); };
    ferry::SupervisorSpec spec;
    spec.children.push_back({.name = "service", .start = start});
    co_return co_await ferry::spawn_supervisor(worker_, spec);
  }

  ferry::Task<ferry::Result<std::vector<std::string>>> hear(const ferry::Subscription* recorded) {
    std::vector<std::string> heard(order_count);
    for (std::string& order : heard) {
      FERRY_CO_TRY(order, co_await recorded->next<std::string>());
    }
    co_return heard;
  }

  ferry::Task<ferry::Result<void>> send_orders() {
    while (sent_ < order_count) {
      const std::string order = "order " + std::to_string(++sent_);
      while (!tickets_.contains(order)) {
        const bool after_kill = killed_at_.has_value();
        const auto ticket = co_await service_.request<std::int64_t>(order).timeout(10s);
        if (ticket) {
          tickets_[order] = static_cast<std::size_t>(*ticket);
          if (after_kill) note_return();
        } else {
          asked_again_.insert(order);
          FERRY_CO_TRY(co_await worker_.sleep(1ms));
        }
      }
      if (tickets_.size() == order_count / 2) FERRY_CO_TRY(kill_host());
    }
    co_return {};
  }

  [[nodiscard]] std::string host() const {
    const caf::actor actor = service_.get();
    for (const ferry::MemberInfo& member : cluster_.members()) {
      if (actor && member.node == actor.node()) return member.name;
    }
    return "an unknown member";
  }

  ferry::Result<void> kill_host() {
    const auto victim = processes_.find(host());
    if (victim == processes_.end()) return failure("the service has no host to kill");
    std::cout << "killing " << victim->first << ", which runs the service, after "
              << tickets_.size() << " answers" << '\n'
              << std::flush;
    killed_at_ = Clock::now();
    processes_.erase(victim);
    return {};
  }

  void note_return() {
    if (!killed_at_ || std::exchange(returned_, true)) return;
    std::cout << "the service was away for " << (Clock::now() - *killed_at_) / 1ms
              << " ms, and answers again on " << host() << '\n'
              << std::flush;
  }

  ferry::Result<void> check_answers_against(const Book& book) const {
    for (const auto& [order, ticket] : tickets_) {
      if (ticket >= book.orders.size() || book.orders[ticket] != order)
        return failure(order + " was answered, and the service does not have it under its ticket");
    }
    if (book.orders.size() != tickets_.size()) return failure("an order was taken twice");
    std::cout << "no answered request was lost: the new service has all " << tickets_.size()
              << " orders once, and " << asked_again_.size() << " had to be sent again\n";
    return {};
  }

  ferry::Worker worker_;
  ferry::Cluster cluster_;
  ferry::NameRef<> service_;
  std::map<std::string, Child>& processes_;
  std::size_t sent_ = 0;
  std::map<std::string, std::size_t> tickets_;
  std::set<std::string> asked_again_;
  std::optional<Clock::time_point> killed_at_;
  bool returned_ = false;
};

}  // namespace

ferry::Result<void> run_front() {
  FERRY_TRY(const ferry::Context context, make_context());
  FERRY_TRY(const ferry::Worker worker, context.local_worker());
  FERRY_TRY(const ferry::Worker directory_worker, context.spawn_worker());
  FERRY_TRY(const auto directory, ferry::host_directory(directory_worker, "127.0.0.1:0").wait());
  const ferry::ClusterOptions options{.directory = directory.address(), .name = "front"};
  FERRY_TRY(ferry::Cluster cluster, ferry::Cluster::join(worker, options).wait());
  std::map<std::string, Child> processes;
  for (const std::string name : {"store", "host-1", "host-2"})
    processes.try_emplace(name, std::vector<std::string>{"--member", directory.address(), name});

  Front front(worker.clone(), cluster.clone(), processes);
  const auto outcome = worker.spawn(&Front::run, &front).timeout(60s).wait();
  // The others leave when this member has. The supervisor refers to `front`, so it stops here too.
  const auto left = std::move(cluster).leave().wait();
  static_cast<void>(worker.clone().close().wait());
  FERRY_TRY(outcome);
  FERRY_TRY(left);
  for (auto& [name, process] : processes) {
    if (!process.wait()) return ferry::Error(ferry::Errc::system, name + " failed");
  }
  return {};
}

}  // namespace orders
