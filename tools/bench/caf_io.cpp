// `caf::io` at its best: work sharing, one scheduler thread, and no deserializing workers.

#include <unistd.h>

#include <atomic>
#include <caf/all.hpp>
#include <caf/io/middleman.hpp>
#include <thread>

#include "tools/bench/pair.hpp"

namespace ferry::bench {
namespace {

using Number = std::int64_t;

/// As in `ferry perf`: two batches are under way, and each ends with a request.
constexpr std::uint64_t batch_length = 1024;

caf::actor_system_config& tuned(caf::actor_system_config& config) {
#if CAF_MAJOR_VERSION == 0
  config.set("scheduler.policy", caf::atom("sharing"))
      .set("scheduler.max-threads", 1)
      .set("middleman.workers", 0);
#else
  caf::core::init_global_meta_objects();
  caf::io::middleman::init_global_meta_objects();
  config.set("caf.scheduler.policy", "sharing")
      .set("caf.scheduler.max-threads", 1)
      .set("caf.middleman.workers", 0);
#endif
  return config.load<caf::io::middleman>();
}

class Client : public caf::event_based_actor {
 public:
  Client(caf::actor_config& config, caf::actor server, Pattern pattern)
      : event_based_actor(config), server_(std::move(server)), pattern_(pattern) {}

  caf::behavior make_behavior() override {
    return {[this](std::uint64_t count) {
      done_ = make_response_promise();
      unsent_ = unanswered_ = count;
      go_on();
      if (pattern_ == Pattern::stream && unsent_ > 0) go_on();
    }};
  }

 private:
  void go_on() {
    const std::uint64_t count = pattern_ == Pattern::stream ? std::min(unsent_, batch_length) : 1;
    unsent_ -= count;
    for (std::uint64_t index = 0; pattern_ == Pattern::stream && index < count; ++index)
      send(server_, index);
    request(server_, caf::infinite, Number{1}).then([this, count](Number) {
      unanswered_ -= count;
      if (unsent_ > 0) go_on();
      if (unanswered_ == 0) done_.deliver(true);
    });
  }

  caf::actor server_;
  Pattern pattern_;
  caf::response_promise done_;
  std::uint64_t unsent_ = 0;
  std::uint64_t unanswered_ = 0;
};

}  // namespace

double run_caf_io(const Case& test) {
  auto& port = *static_cast<std::atomic<int>*>(shared_memory(sizeof(std::atomic<int>)));
  const auto serve = [&port] {
    caf::actor_system_config config;
    caf::actor_system system(tuned(config));
    const caf::actor echo = system.spawn([](caf::event_based_actor*) -> caf::behavior {
      return {[](Number number) { return number; }, [](std::uint64_t) {}};
    });
    const auto published = system.middleman().publish(echo, 0, "127.0.0.1");
    port = published ? *published : -1;
    if (!published) ::_exit(1);
  };
  const auto drive = [&] {
    while (port == 0) std::this_thread::yield();
    caf::actor_system_config config;
    caf::actor_system system(tuned(config));
    const auto server =
        system.middleman().remote_actor("127.0.0.1", static_cast<std::uint16_t>(port));
    if (!server) throw std::runtime_error("caf::io did not connect");
    const caf::actor client = system.spawn<Client>(*server, test.pattern);
    const caf::scoped_actor self(system);
    const double seconds = time_per_message(test, [&](std::uint64_t count) {
      self->request(client, caf::infinite, count)
          .receive([](bool) {}, [](const caf::error&) { ::_exit(1); });
    });
    self->monitor(*server);
    for (const caf::actor& actor : {client, *server})
      self->send_exit(actor, caf::exit_reason::user_shutdown);
    self->receive([](const caf::down_msg&) {});
    return seconds;
  };
  return run_pair(drive, serve);
}

}  // namespace ferry::bench
