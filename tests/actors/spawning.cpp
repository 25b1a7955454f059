#include <caf/io/middleman.hpp>
#include <thread>

#include "tests/support/nodes.hpp"

namespace ferry::testing {
namespace {

using ThreadNumber = std::uint64_t;

ThreadNumber this_thread_number() {
  return std::hash<std::thread::id>()(std::this_thread::get_id());
}

caf::behavior thread_teller(caf::event_based_actor* /*self*/, int /*unused*/) {
  return {[](std::int32_t) { return this_thread_number(); }};
}

class ThreadTeller : public caf::event_based_actor {
 public:
  ThreadTeller(caf::actor_config& config, std::shared_ptr<std::string> log)
      : event_based_actor(config), log_(std::move(log)) {}
  caf::behavior make_behavior() override { return thread_teller(this, 0); }
  void on_exit() override { *log_ += "stopped"; }

 private:
  std::shared_ptr<std::string> log_;
};

}  // namespace

TEST_CASE("function and class and typed actors run on the scheduler or on their worker") {
  const auto log = std::make_shared<std::string>();
  const ActorNode node;
  const ThreadNumber worker_thread =
      ok(node.worker.sleep(0s).then([](const Result<void>&) { return this_thread_number(); }));
  const auto thread_of = [&node](const caf::actor& actor) {
    return ok(node.ask<ThreadNumber>(actor, 0));
  };
  CHECK(thread_of(ok(spawn(node.worker, thread_teller, 0))) == worker_thread);
  CHECK(thread_of(ok(spawn<ThreadTeller>(node.worker, log))) == worker_thread);
  CHECK(thread_of(spawn(node.context, thread_teller, 0)) != worker_thread);
  CHECK(thread_of(spawn<ThreadTeller>(node.context, std::make_shared<std::string>())) !=
        worker_thread);
  const Adder pinned = ok(spawn(node.worker, adder, 100));
  CHECK(ok(node.ask<std::int32_t>(pinned, 1, 2)) == 103);
  CHECK(ok(node.ask<std::int32_t>(spawn(node.context, adder, 0), 1, 2)) == 3);

  CHECK(log->empty());
  ok(node.worker.clone().close());
  CHECK(*log == "stopped");
  fails(spawn(node.worker, adder, 0), Errc::closed);
  fails(node.ask(pinned, 1, 2), Errc::closed);
}

TEST_CASE("a task awaits a request and hears why it failed") {
  const ActorNode node;
  const caf::actor actor = ok(spawn(node.worker, servant, 0));
  const auto twice = [&]() -> Task<Result<std::int32_t>> {
    FERRY_CO_TRY(const std::int32_t first, co_await request<std::int32_t>(node.worker, actor, 20));
    co_return co_await request<std::int32_t>(node.worker, actor, first + 1);
  };
  CHECK(ok(node.worker.block_on(twice)) == 21);
  check_mentions(fails(node.ask<std::string>(actor, 7), Errc::wrong_type), "7");
  fails(node.ask(actor, "hold").timeout(5ms), Errc::timed_out);
  fails(node.ask(caf::actor(), 1), Errc::invalid_argument);
  ok(node.ask(actor, "quit", "enough"));
  fails(node.ask(actor, 1), Errc::closed);
}

TEST_CASE("Ferry attaches to the application's system beside caf::io and does not hold it up") {
  const Routine attached = [](const std::vector<std::string>&) {
    caf::actor_system_config config;
    configure(config);
    add_types<caf::id_block::tests>(config);
#if CAF_MAJOR_VERSION > 0
    caf::io::middleman::init_global_meta_objects();
#endif
    config.load<caf::io::middleman>();
    caf::actor_system system(config);
    const Context context = ok(attach(system));
    const Worker worker = ok(context.spawn_worker());
    CHECK(&system_of(context) == &system);
    const caf::actor actor = system.spawn(servant, 0);
    ok(publish(context, "servant", actor));
    const auto port = system.middleman().publish(actor, 0, "127.0.0.1");
    CHECK(static_cast<bool>(port));

    const ActorNode other;
    const caf::actor remote = ok(lookup(ok(other.worker.connect(ok(worker.address()))), "servant"));
    CHECK(remote.node() == system.node());
    CHECK(ok(other.ask<std::int32_t>(remote, 5)) == 5);
    ok(spawn_supervisor(worker, {}));
    ok(other.ask(remote, "quit", "done"));
    system.await_all_actors_done();
  };
  const Outcome outcome = run(command_for(attached));
  CHECK_MESSAGE(outcome.status == 0, outcome.output);
}

TEST_CASE("a system that was not configured is refused") {
  const ActorNode registers_types;
  caf::actor_system_config config;
  caf::actor_system system(config);
  check_mentions(fails(attach(system), Errc::invalid_argument), "ferry::configure");
}

}  // namespace ferry::testing
