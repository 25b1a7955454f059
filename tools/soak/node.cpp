#include "tools/soak/node.hpp"

#include <iostream>
#include <thread>

#include "tools/soak/cluster/member.hpp"
#include "tools/soak/consumers.hpp"
#include "tools/soak/methods.hpp"
#include "tools/soak/sending.hpp"

namespace ferry::soak {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t mebibyte = 1 << 20;

struct Budgets {
  std::uint64_t endpoint;
  std::uint64_t worker;
};

Budgets budgets_for(std::uint32_t life) {
  constexpr std::array<Budgets, 4> choices{{{64 * mebibyte, 256 * mebibyte},
                                            {mebibyte / 4, 256 * mebibyte},
                                            {mebibyte, 4 * mebibyte},
                                            {64 * mebibyte, 2 * mebibyte}}};
  return choices.at(life % choices.size());
}

/// Lives differ in their budgets, and in the link that they get.
Config config_for(std::uint32_t life) {
  return Config()
      .set("secret", "only on loopback, and only for a soak")
      .set("transports", life % 5 < 2 ? "tcp" : "shm, tcp")
      .set("encrypt", life % 5 == 0)
      .set("tcp_flows", life % 4 == 3 ? 1 : 3)
      .set("cross_memory_attach", life % 5 != 2)
      .set("receive_budget", budgets_for(life).endpoint)
      .set("worker_receive_budget", budgets_for(life).worker)
      .set("handler_concurrency", life % 3 == 1 ? 4 : 1024)
      .set("progress", life % 3 == 0 ? "adaptive" : "blocking")
      .set("heartbeat_timeout", "1s")
      .set("connect_timeout", "2s")
      .set("close_timeout", "2s")
      .set("log_level", "off");
}

class Node {
 public:
  Node(Ledger& ledger, std::uint32_t life)
      : ledger_(ledger),
        life_(life),
        context_(Context::create(config_for(life)).expect("start")),
        worker_(context_.spawn_worker().expect("spawn a worker")) {
    worker_.on_am(call_id,
                  [this](ActiveMessage call) { return answer_call(ledger_, std::move(call)); });
    serve_methods(worker_, ledger_);
  }

  void run(const std::string& own_address, const std::vector<std::string>& others,
           const std::future<void>& cluster_settled) {
    const auto serve = [this](ConnectionRequest request) { return serve_one(std::move(request)); };
    const Listener listener = worker_.listen(own_address, serve).wait().expect("listen");
    const auto send = [&] { return send_until_stopped(others); };
    std::array senders{worker_.spawn(send), worker_.spawn(send)};
    send_in_groups_until_stopped(others);
    for (auto& sender : senders) sender.wait().expect("send");
    cluster_settled.wait();
    std::cout << "sent\n" << std::flush;
    while (!ledger_.stop_serving || serving_ > 0) worker_.sleep(10ms).wait().expect("sleep");
  }

 private:
  Task<void> serve_one(ConnectionRequest request) {
    ++serving_;
    static_cast<void>(co_await accept_and_consume(std::move(request)));
    --serving_;
  }

  Task<Result<void>> accept_and_consume(ConnectionRequest request) {
    const std::string greeting = request.greeting();
    std::size_t digits = 0;
    const auto index = static_cast<std::uint32_t>(std::stoul(greeting, &digits));
    FERRY_CO_TRY(Endpoint peer, co_await std::move(request).accept());
    Connection connection(ledger_, index, std::move(peer));
    if (digits < greeting.size()) {
      FERRY_CO_TRY(const WorkerAddress other,
                   WorkerAddress::from_bytes(greeting.substr(digits + 1)));
      FERRY_CO_TRY(const WorkerAddress own, co_await worker_.address());
      connection.peer.send_copy("address", own.text()).detach();
      std::vector members{other, own};
      FERRY_CO_TRY(co_await connection.move_to_group(1, std::move(members)));
    }
    const Budgets budgets = budgets_for(life_);
    FERRY_CO_TRY(
        co_await consume(context_, connection, life_, std::min(budgets.endpoint, budgets.worker)));
    connection.entry.drained = true;
    co_return {};
  }

  Task<void> send_until_stopped(const std::vector<std::string>& others) {
    while (!ledger_.stop_sending)
      static_cast<void>(co_await dial_and_send(ledger_, worker_.clone(), others, false));
  }

  /// It goes on until one has been confirmed, so that the shortest soak has every kind of traffic.
  void send_in_groups_until_stopped(const std::vector<std::string>& others) {
    bool any_confirmed = false;
    while (!ledger_.stop_sending || !any_confirmed) {
      Worker member = context_.spawn_worker().expect("spawn a worker");
      any_confirmed |=
          member.block_on(dial_and_send(ledger_, member.clone(), others, true)).expect("send");
      static_cast<void>(std::move(member).close().wait());
    }
  }

  Ledger& ledger_;
  std::uint32_t life_;
  std::atomic<int> serving_ = 0;
  Context context_;
  Worker worker_;
};

}  // namespace

void run_node(Ledger& ledger, std::uint32_t life, const std::string& directory,
              const std::string& own_address, const std::vector<std::string>& others) {
  std::promise<void> settling;
  const std::future<void> settled = settling.get_future();
  const std::jthread member(run_member, std::ref(ledger), life, directory, std::move(settling));
  Node(ledger, life).run(own_address, others, settled);
}

}  // namespace ferry::soak
