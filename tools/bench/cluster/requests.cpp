// Requests between two actors on CAF's scheduler, in two members that are connected over TCP.

#include <iostream>

#include "tools/bench/cluster/cases.hpp"
#include "tools/bench/contenders.hpp"

namespace ferry::bench {
namespace {

/// When it is sent a count, it makes that many requests, and then answers.
class Requester : public caf::event_based_actor {
 public:
  Requester(caf::actor_config& config, caf::actor server, std::uint64_t window)
      : event_based_actor(config), server_(std::move(server)), window_(window) {}

  caf::behavior make_behavior() override {
    return {[this](std::uint64_t count) {
      done_ = make_response_promise();
      unsent_ = unanswered_ = count;
      for (std::uint64_t sent = 0; sent < window_ && unsent_ > 0; ++sent) ask();
    }};
  }

 private:
  void ask() {
    request(server_, caf::infinite, static_cast<std::int64_t>(unsent_--))
        .then([this](std::int64_t) {
          if (unsent_ > 0) ask();
          if (--unanswered_ == 0) done_.deliver(true);
        });
  }

  caf::actor server_;
  std::uint64_t window_;
  caf::response_promise done_;
  std::uint64_t unsent_ = 0;
  std::uint64_t unanswered_ = 0;
};

Member member_on_core(int core, const std::string& directory, const std::string& name) {
  if (!tools::pin_to_core(core)) throw std::runtime_error("the benchmark needs cores 0 and 1");
  return Member({.directory = directory, .name = name}, Config().set("transports", "tcp"));
}

}  // namespace

void run_request_server(const std::string& directory) {
  const Member member = member_on_core(server_core, directory, "server");
  std::cout << "ready\n" << std::flush;
  await_signal();
}

void measure_requests(std::uint64_t window, std::uint64_t count) {
  const DirectoryProcess directory;
  tools::Process server({tools::own_program(), "--server", directory.address()});
  next_line(server);
  const Member client = member_on_core(client_core, directory.address(), "client");
  const caf::actor far =
      client.cluster.spawn({.member = "server"}, "echo", 0).wait().expect("spawn");
  const caf::actor requester = spawn<Requester>(client.context, far, window);
  request(client.worker, requester, count / 10 + 1).wait().expect("warm up");
  const auto start = Clock::now();
  request(client.worker, requester, count).wait().expect("make the requests");
  std::cout << std::chrono::duration<double>(Clock::now() - start).count() << '\n';
  caf::anon_send_exit(requester, caf::exit_reason::user_shutdown);
}

}  // namespace ferry::bench
