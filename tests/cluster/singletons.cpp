#include <condition_variable>
#include <latch>

#include "tests/cluster/support.hpp"

namespace ferry::testing {
namespace {

/// What the incarnations of a singleton have done, on whichever node.
class History {
 public:
  struct Start {
    std::size_t node;
    std::uint64_t fencing_number;
  };

  /// Offers `member` as a host. The actor runs on CAF's scheduler, and answers with its node.
  void offer(const Nodes& nodes, const Member& member, std::size_t node) {
    const auto start = [state = state_, &context = nodes.kit.context(node),
                        node](std::uint64_t fencing_number) {
      const std::lock_guard lock(state->mutex);
      CHECK(state->running++ == 0);
      if (!state->starts.empty()) CHECK(fencing_number > state->starts.back().fencing_number);
      state->starts.push_back({node, fencing_number});
      state->changed.notify_all();
      return spawn<Incarnation>(context, state, static_cast<std::int32_t>(node));
    };
    ok(member.singleton("leader", start));
  }

  /// Waits for that incarnation, counted from 0.
  [[nodiscard]] Start start(std::size_t index) const {
    std::unique_lock lock(state_->mutex);
    state_->changed.wait(lock, [&] { return state_->starts.size() > index; });
    return state_->starts[index];
  }

  void await_none_running() const {
    std::unique_lock lock(state_->mutex);
    state_->changed.wait(lock, [&] { return state_->running == 0; });
  }

  [[nodiscard]] std::size_t size() const {
    const std::lock_guard lock(state_->mutex);
    return state_->starts.size();
  }

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    std::vector<Start> starts;
    int running = 0;
  };

  /// It counts its end before anything that monitors it can hear of that.
  class Incarnation : public caf::event_based_actor {
   public:
    Incarnation(caf::actor_config& config, std::shared_ptr<State> state, std::int32_t node)
        : event_based_actor(config), state_(std::move(state)), node_(node) {}

    caf::behavior make_behavior() override { return keeper(this, node_); }

    void on_exit() override {
      const std::lock_guard lock(state_->mutex);
      --state_->running;
      state_->changed.notify_all();
    }

   private:
    std::shared_ptr<State> state_;
    std::int32_t node_;
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

TEST_CASE("one singleton runs, is restarted, and is handed over by a leave") {
  const Nodes nodes(2);
  History history;
  Member first = nodes.join(1);
  Member second = nodes.join(2);
  history.offer(nodes, first, 1);
  const caf::actor original = ok(first.watch("leader"));
  stop(original);
  const caf::actor restarted = ok(first.watch("leader", original));
  history.offer(nodes, second, 2);
  CHECK(nodes.ask(2, ok(second.lookup("leader"))) == 1);
  const ClusterInfo info = ok(describe_cluster(nodes.kit.worker(0), nodes.options(0)));
  REQUIRE(info.names.size() == 1);
  CHECK(info.names[0].singleton);
  CHECK(info.names[0].fencing_number == history.start(1).fencing_number);

  const auto never = [](std::uint64_t) { return caf::actor(); };
  fails(first.singleton("leader", never), Errc::refused);
  fails(first.unpublish("leader"), Errc::refused);
  fails(second.publish("leader", nodes.spawn_keeper(2, 0)), Errc::refused);
  ok(second.publish("plain", nodes.spawn_keeper(2, 0)));
  fails(second.singleton("plain", never), Errc::refused);

  const MemberEvents events = second.events();
  ok(std::move(first).leave());
  CHECK(nodes.ask(2, ok(second.lookup("leader"))) == 2);
  await_event(events, "left 1");
  ok(std::move(second).leave());
  history.await_none_running();
  CHECK(history.size() == 3);
}

TEST_CASE("a singleton that cannot start is tried again with a new number") {
  const Nodes nodes(2);
  const Member member = nodes.join(1);
  const Member other = nodes.join(2);
  const caf::actor remote = ok(member.spawn({.member = "2"}, "keeper", 0));
  const auto numbers = std::make_shared<std::vector<std::uint64_t>>();
  const auto start = [&nodes, remote, numbers](std::uint64_t number) -> Result<caf::actor> {
    numbers->push_back(number);
    if (numbers->size() == 1) return Error(Errc::refused, "not yet");
    if (numbers->size() == 2) throw std::runtime_error("still not");
    return numbers->size() == 3 ? remote : spawn(nodes.kit.worker(1), keeper, 1);
  };
  ok(member.singleton("leader", start));
  CHECK(nodes.ask(2, ok(other.watch("leader"))) == 1);
  CHECK(numbers->size() == 4);
  CHECK(std::ranges::adjacent_find(*numbers, std::greater_equal()) == numbers->end());
}

TEST_CASE("a singleton has stopped before it moves from a member that is cut off or frozen") {
  Nodes nodes(2);
  History history;
  // The kill goes after 2.7 s, and the rest is for a slow machine to schedule the actor.
  const Member holder = nodes.join(1, 4s);
  const Member standby = nodes.join(2);
  history.offer(nodes, holder, 1);
  ok(standby.watch("leader"));
  history.offer(nodes, standby, 2);
  SUBCASE("cut off") {
    nodes.kit.partition(1, 0);
    nodes.kit.partition(1, 2);
  }
  SUBCASE("its worker is frozen, while the actor's thread is not") { nodes.kit.freeze(1); }
  CHECK(history.start(1).node == 2);
  const MemberEvents events = standby.events();
  nodes.kit.thaw(1);
  for (const std::size_t node : {0U, 2U}) nodes.kit.heal(1, node);
  await_event(events, "joined 1");
  CHECK(nodes.ask(2, ok(standby.watch("leader"))) == 2);
  CHECK(history.size() == 2);
}

TEST_CASE("a pinned singleton handles no message after its lease, however full its mailbox") {
  const Nodes nodes(2);
  const Member holder = nodes.join(1, 1s);
  const Member standby = nodes.join(2);
  const auto handled = std::make_shared<std::atomic<int>>(0);
  const auto thawed = std::make_shared<std::latch>(1);
  const auto stall = [handled, thawed](caf::event_based_actor* self, int burst) -> caf::behavior {
    return {[self, burst](caf::put_atom) {
              for (int count = 0; count < burst; ++count) self->send(self, count);
            },
            [handled, thawed](std::int32_t) {
              ++*handled;
              thawed->wait();
            }};
  };
  ok(holder.singleton(
      "leader", [&nodes, stall](std::uint64_t) { return spawn(nodes.kit.worker(1), stall, 100); }));
  const caf::actor stalled = ok(holder.watch("leader"));
  ok(standby.singleton("leader", [&](std::uint64_t) { return nodes.spawn_keeper(2, 2); }));
  const caf::actor seen = ok(standby.lookup("leader"));
  caf::anon_send(stalled, caf::put_atom_v);
  CHECK(nodes.ask(2, ok(standby.watch("leader", seen))) == 2);
  thawed->count_down();
  ok(end_of(nodes.kit.worker(1), stalled));
  CHECK(*handled == 1);
}

TEST_CASE("a singleton stays through a quick restart of the directory") {
  Nodes nodes(2);
  History history;
  const Member holder = nodes.join(1);
  const Member standby = nodes.join(2);
  history.offer(nodes, holder, 1);
  const caf::actor leader = ok(standby.watch("leader"));
  history.offer(nodes, standby, 2);
  nodes.stop_directory();
  nodes.start_directory();
  // No other singleton starts until every lease of the old directory has ended.
  ok(standby.singleton("other", [&](std::uint64_t) { return nodes.spawn_keeper(2, 0); }));
  ok(standby.watch("other"));
  CHECK(ok(standby.lookup("leader")) == leader);
  CHECK(nodes.ask(2, leader) == 1);
  CHECK(history.size() == 1);
}

TEST_CASE("after a restart of the directory, a newcomer waits for a holder that it never saw") {
  Nodes nodes(2);
  History history;
  const Member holder = nodes.join(1, endless_lease);
  history.offer(nodes, holder, 1);
  ok(holder.watch("leader"));
  nodes.kit.partition(1, 0);
  // This gives CAF's scheduler time to end the actor, which is not pinned, after its lease.
  ok(nodes.kit.worker(0).sleep(1s));
  nodes.stop_directory();
  nodes.start_directory();
  const Member newcomer = nodes.join(2, short_lease);
  history.offer(nodes, newcomer, 2);
  CHECK(history.start(1).node == 2);
  nodes.kit.heal(1, 0);
}

}  // namespace
}  // namespace ferry::testing
