#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <deque>

#include "tests/support/nodes.hpp"
#include "tools/process/reserved_port.hpp"

namespace ferry::testing {
namespace {

/// Children that write "+name" when they start, and "-name" when they exit.
class Diary {
 public:
  [[nodiscard]] ChildSpec child(const ActorNode& node, const std::string& name,
                                Restart restart = Restart::permanent) const {
    const auto start = [&node, name, state = state_] {
      state->write("+" + name);
      return spawn(
          node.worker,
          [](caf::event_based_actor* self, const std::string& own,
             const std::shared_ptr<State>& diary) {
            self->attach_functor([own, diary] { diary->write("-" + own); });
            return servant(self, 0);
          },
          name, state);
    };
    return {.name = name, .start = start, .restart = restart};
  }

  /// Waits for as many letters as `expected` has.
  void expect(const std::string& expected) const {
    std::unique_lock lock(state_->mutex);
    state_->changed.wait(lock, [&] { return state_->text.size() >= expected.size(); });
    CHECK(std::exchange(state_->text, {}) == expected);
  }

 private:
  struct State {
    void write(const std::string& entry) {
      const std::lock_guard lock(mutex);
      text += entry;
      changed.notify_all();
    }

    std::mutex mutex;
    std::condition_variable changed;
    std::string text;
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

const Options quietly{{"log_level", "error"}};

/// Waits for a child that is being started.
caf::actor child_of(const ActorNode& node, const caf::actor& supervisor, std::string_view name) {
  while (true) {
    const auto children = ok(children_of(node.worker, supervisor));
    const auto found = std::ranges::find(children, name, &Child::name);
    REQUIRE(found != children.end());
    if (found->actor && node.ask(found->actor, 0).wait()) return found->actor;
  }
}

void crash(const ActorNode& node, const caf::actor& supervisor, std::string_view name) {
  ok(node.ask(child_of(node, supervisor, name), "quit", "crashed"));
}

/// For a test whose start functions refer to variables that end before the node does.
void stop_supervisors(const ActorNode& node) { ok(node.worker.clone().close()); }

}  // namespace

TEST_CASE("each strategy restarts its own set of children and all stop in reverse") {
  for (const auto& [strategy, restart] : {std::pair(Strategy::one_for_one, "-b+b"),
                                          std::pair(Strategy::one_for_all, "-b-d-c-a+a+b+d"),
                                          std::pair(Strategy::rest_for_one, "-b-d-c+b+d")}) {
    const ActorNode node(quietly);
    const Diary diary;
    const caf::actor supervisor = ok(spawn_supervisor(
        node.worker,
        {.strategy = strategy,
         .children = {diary.child(node, "a"), diary.child(node, "b"),
                      diary.child(node, "c", Restart::temporary), diary.child(node, "d")}}));
    diary.expect("+a+b+c+d");
    crash(node, supervisor, "b");
    diary.expect(restart);
    child_of(node, supervisor, "d");
    strategy == Strategy::one_for_all
        ? caf::anon_send_exit(supervisor, caf::exit_reason::user_shutdown)
        : ok(node.worker.clone().close());
    diary.expect(strategy == Strategy::one_for_one ? "-d-c-b-a" : "-d-b-a");
  }
}

TEST_CASE("permanent and transient and temporary children differ in when they restart") {
  const ActorNode node(quietly);
  const Diary diary;
  const caf::actor supervisor = ok(spawn_supervisor(
      node.worker, {.children = {diary.child(node, "p"), diary.child(node, "t", Restart::transient),
                                 diary.child(node, "x", Restart::temporary)}}));
  diary.expect("+p+t+x");
  const auto stop = [&](const char* name) {
    caf::anon_send_exit(child_of(node, supervisor, name), caf::exit_reason::user_shutdown);
  };
  crash(node, supervisor, "x");
  diary.expect("-x");
  crash(node, supervisor, "t");
  diary.expect("-t+t");
  stop("t");
  diary.expect("-t");
  stop("p");
  diary.expect("-p+p");
  CHECK(ok(children_of(node.worker, supervisor)).size() == 1);
}

TEST_CASE("restarts back off and a spent budget escalates to the parent") {
  const ActorNode node(quietly);
  const Diary diary;
  const auto inner = [&] {
    return spawn_supervisor(node.worker,
                            {.max_restarts = 2,
                             .backoff = {40ms, 1s},
                             .children = {diary.child(node, "a"), diary.child(node, "b")}});
  };
  const caf::actor outer =
      ok(spawn_supervisor(node.worker, {.children = {{.name = "inner", .start = inner}}}));
  diary.expect("+a+b");
  const caf::actor first = ok(children_of(node.worker, outer)).at(0).actor;
  const Observer observer(node);
  observer.self->monitor(first);
  for (const auto least : {40ms, 80ms}) {
    const caf::actor victim = child_of(node, first, "b");
    const auto start = std::chrono::steady_clock::now();
    ok(node.ask(victim, "quit", "crashed"));
    diary.expect("-b+b");
    CHECK(std::chrono::steady_clock::now() - start >= least);
  }
  crash(node, first, "b");
  check_mentions(observer.next_down(), "gave up on b after 2 restarts within 10 s: crashed");
  diary.expect("-b-a+a+b");
  stop_supervisors(node);
}

TEST_CASE("each child backs off by itself and a round of restarts counts once") {
  const ActorNode node(quietly);
  const Diary diary;
  // If the pause doubled across children, the last one's would take years.
  SupervisorSpec many{.max_restarts = 40, .period = 24h, .backoff = {1ms, 24h}};
  for (int child = 0; child < 40; ++child)
    many.children.push_back(Diary().child(node, std::to_string(child)));
  const caf::actor of_many = ok(spawn_supervisor(node.worker, many));
  for (const ChildSpec& child : many.children) crash(node, of_many, child.name);
  for (const ChildSpec& child : many.children) child_of(node, of_many, child.name);

  const caf::actor of_all = ok(spawn_supervisor(
      node.worker,
      {.strategy = Strategy::one_for_all,
       .max_restarts = 1,
       .children = {diary.child(node, "a"), diary.child(node, "b"), diary.child(node, "c")}}));
  crash(node, of_all, "b");
  diary.expect("+a+b+c-b-c-a+a+b+c");
}

TEST_CASE("a lost node counts once whatever it takes and further losses spend the limit") {
  std::atomic<std::size_t> starts = 0;
  std::atomic<std::size_t> losses = 0;
  const ActorNode node(quietly);
  std::deque<Remote> hosts;
  while (hosts.size() < 3) hosts.emplace_back(node, Options());
  const Observer observer(node);
  // After a loss, the first thirty starts still choose the dead node.
  const auto start = [&] {
    const bool stale = losses > 0 && ++starts <= 30;
    return spawn_remote(hosts.at(losses - (stale ? 1 : 0)).endpoint, "servant", 0);
  };
  SupervisorSpec spec{.max_restarts = 2, .period = 1h, .backoff = {1ms, 1ms}};
  SUBCASE("one for one") {}
  SUBCASE("one for all") { spec.strategy = Strategy::one_for_all; }
  for (int child = 0; child < 20; ++child)
    spec.children.push_back({.name = std::to_string(child), .start = start});
  const caf::actor supervisor = ok(spawn_supervisor(node.worker, spec));
  observer.self->monitor(supervisor);
  for (Remote& host : hosts) {
    for (const ChildSpec& child : spec.children) {
      CHECK(ok(node.ask<std::int32_t>(child_of(node, supervisor, child.name), "pid")) ==
            host.process.id());
    }
    starts = 0;
    ++losses;
    host.process.signal(SIGKILL);
    fails(host.endpoint.recv("never"), Errc::peer_lost);
  }
  check_mentions(observer.next_down(), "after 2 restarts");
}

TEST_CASE("starts that go on failing after a lost node count once the period is over") {
  const ActorNode node(quietly);
  Remote remote(node, {});
  const Observer observer(node);
  const auto start = [&remote] { return spawn_remote(remote.endpoint, "servant", 0); };
  const caf::actor supervisor =
      ok(spawn_supervisor(node.worker, {.max_restarts = 1,
                                        .period = 300ms,
                                        .backoff = {1ms, 1ms},
                                        .children = {{.name = "far", .start = start}}}));
  observer.self->monitor(supervisor);
  const auto killed = std::chrono::steady_clock::now();
  remote.process.signal(SIGKILL);
  check_mentions(observer.next_down(), "gave up on far");
  CHECK(std::chrono::steady_clock::now() - killed >= 300ms);
}

TEST_CASE("children are added and removed and one that will not stop is killed") {
  const ActorNode node(quietly);
  const Diary diary;
  const caf::actor supervisor = ok(spawn_supervisor(node.worker, {}));
  ok(add_child(node.worker, supervisor, diary.child(node, "a")));
  check_mentions(
      fails(add_child(node.worker, supervisor, diary.child(node, "a")), Errc::invalid_argument),
      "already");
  fails(add_child(node.worker, supervisor, {.name = "no start"}), Errc::invalid_argument);
  const auto throws = []() -> caf::actor { throw std::runtime_error("no luck"); };
  check_mentions(
      fails(add_child(node.worker, supervisor, {.name = "b", .start = throws}), Errc::exception),
      "cannot start b");
  ok(remove_child(node.worker, supervisor, "a"));
  diary.expect("+a-a");
  fails(remove_child(node.worker, supervisor, "a"), Errc::not_found);

  const auto stubborn = [&node] {
    return spawn(
        node.context,
        [](caf::event_based_actor* self, int) {
          self->set_exit_handler([](caf::exit_msg&) {});
          return servant(self, 0);
        },
        0);
  };
  const Observer observer(node);
  observer.self->monitor(ok(
      add_child(node.worker, supervisor, {.name = "a", .start = stubborn, .stop_deadline = 20ms})));
  ok(remove_child(node.worker, supervisor, "a"));
  check_mentions(observer.next_down(), "kill");

  fails(spawn_supervisor(node.worker,
                         {.children = {diary.child(node, "c"), {.name = "b", .start = throws}}}),
        Errc::exception);
  diary.expect("+c-c");
}

TEST_CASE("stopping a supervisor cancels a start that is under way") {
  const ActorNode node(quietly);
  const Observer observer(node);
  const caf::actor supervisor = ok(spawn_supervisor(node.worker, {}));
  const Loopback ends(node.worker);
  const auto never = [&ends] { return watch(ends.client, "never published"); };
  auto adding =
      add_child(node.worker, supervisor, {.name = "a", .start = never, .stop_deadline = 1h});
  REQUIRE(ok(children_of(node.worker, supervisor)).size() == 1);
  observer.self->monitor(supervisor);
  caf::anon_send_exit(supervisor, caf::exit_reason::user_shutdown);
  CHECK(observer.next_down().code() == Errc::closed);
  fails(adding.wait(), Errc::closed);
}

TEST_CASE("a published name follows each incarnation and an old handle reaches no new one") {
  const ActorNode node(quietly);
  const ActorNode client;
  const auto start = [&node] { return spawn(node.context, adder, 0); };
  ok(spawn_supervisor(node.worker,
                      {.children = {{.name = "adder", .start = start, .publish_as = "sums"}}}));
  const Endpoint peer = ok(client.worker.connect(ok(node.worker.address())));
  Adder current = ok(watch<Adder>(peer, "sums"));
  for (int round = 0; round < 3; ++round) {
    auto next = watch(peer, "sums", current);
    CHECK(ok(client.ask<std::int32_t>(current, 1, round)) == 1 + round);
    CHECK_FALSE(next.ready());
    caf::anon_send_exit(current, caf::exit_reason::kill);
    const Adder old = std::exchange(current, ok(next.wait()));
    fails(client.ask(old, 1, 2), Errc::closed);
  }
}

TEST_CASE("a remote child is restarted elsewhere and ends with its supervisor's node") {
  const ActorNode node(quietly);
  Remote first(node, {});
  const Remote second(node, {});
  const Observer observer(node);
  Worker worker = ok(node.context.spawn_worker());
  const Endpoint own_way = ok(worker.connect(second.address));
  const auto start = [&] {
    return spawn_remote(first.endpoint.is_open() ? first.endpoint : own_way, "servant", 0);
  };
  const caf::actor supervisor =
      ok(spawn_supervisor(worker, {.children = {{.name = "far", .start = start}}}));
  CHECK(ok(node.ask<std::int32_t>(child_of(node, supervisor, "far"), "pid")) == first.process.id());
  first.process.signal(SIGKILL);
  fails(first.endpoint.recv("never"), Errc::peer_lost);
  const caf::actor child = child_of(node, supervisor, "far");
  CHECK(ok(node.ask<std::int32_t>(child, "pid")) == second.process.id());

  // A witness there is linked to the child, and is watched over another connection.
  const caf::actor witness = second.actor();
  observer.self->monitor(witness);
  ok(node.ask(witness, "link", child));
  own_way.clone().abort();
  CHECK(observer.next_down().code() == Errc::peer_lost);
  CHECK(second.endpoint.is_open());
  ok(std::move(worker).close());
}

TEST_CASE("a supervised connection reports up and down and sends nothing again") {
  const tools::ReservedPort port;
  const std::string address = "127.0.0.1:" + std::to_string(port.number());
  const ActorNode node(quietly);
  const Observer observer(node);
  const auto next_loss = [&observer] {
    caf::error reason;
    observer.self->receive([&reason](down_atom, const caf::error& error) { reason = error; });
    return from_caf_error(reason).code();
  };
  const caf::actor connection =
      ok(spawn_connection(node.worker, address, observer.handle(), {1ms, 20ms}));
  CHECK(next_loss() == Errc::refused);
  for (int round = 0; round < 3; ++round) {
    const Node server;
    const Listener listener = ok(server.worker.listen(address));
    observer.self->receive([round](up_atom, const Cell<Endpoint>& cell) {
      if (const auto peer = cell.take()) ok(peer->send_value(1, round));
    });
    const Endpoint accepted = ok(listener.accept());
    CHECK(ok(accepted.recv_value<int>(1)) == round);
    ok(listener.clone().close());
    if (round < 2) {
      accepted.clone().abort();
      CHECK(next_loss() == Errc::peer_lost);
    } else {
      caf::anon_send_exit(connection, caf::exit_reason::user_shutdown);
      fails(accepted.recv(1), Errc::peer_closed);
    }
  }
  CHECK(observer.hears_nothing());
  ok(spawn_connection(node.worker, "nonsense", observer.handle()));
  CHECK(next_loss() == Errc::invalid_argument);
}

TEST_CASE("a remote child that is killed is restarted") {
  const ActorNode node(quietly);
  const Remote remote(node, {});
  const auto start = [&remote] { return spawn_remote(remote.endpoint, "servant", 0); };
  const caf::actor supervisor =
      ok(spawn_supervisor(node.worker, {.children = {{.name = "far", .start = start}}}));
  const Observer observer(node);
  const caf::actor first = child_of(node, supervisor, "far");
  observer.self->monitor(first);
  caf::anon_send_exit(first, caf::exit_reason::kill);
  check_mentions(observer.next_down(), "kill");
  CHECK(child_of(node, supervisor, "far") != first);
  stop_supervisors(node);
}

TEST_CASE("a first start that a sibling's restart cancels is made again") {
  const ActorNode node(quietly);
  const Diary diary;
  const Loopback ends(node.worker);
  const caf::actor supervisor = ok(spawn_supervisor(
      node.worker, {.strategy = Strategy::one_for_all, .children = {diary.child(node, "a")}}));
  auto adding = add_child(node.worker, supervisor,
                          {.name = "b", .start = [&ends] { return watch(ends.client, "late"); }});
  crash(node, supervisor, "a");
  diary.expect("+a-a+a");
  ok(publish(node.context, "late", spawn(node.context, servant, 0)));
  ok(adding.wait());
  stop_supervisors(node);
}

}  // namespace ferry::testing
