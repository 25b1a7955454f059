#include <unistd.h>

#include <iostream>

#include "tests/support/launch.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

using Arguments = std::vector<std::string>;

/// Passes numbered messages round the ring, with barriers.
void pass_round(const Arguments& /*arguments*/) {
  const Node node({}, true);
  Group group = ok(Group::join(node.worker));
  const int next = (group.rank() + 1) % group.size();
  const int previous = (group.rank() + group.size() - 1) % group.size();
  for (int round = 0; round < 3; ++round) {
    group.send_value(next, "round", 100 * round + group.rank()).detach();
    CHECK(ok(group.recv_value<int>(previous, "round")) == 100 * round + previous);
    ok(group.barrier());
  }
  std::cout << "rank " + std::to_string(group.rank()) + " of " + std::to_string(group.size()) + "\n"
            << std::flush;
  ok(std::move(group).close());
}

void print_failure_to_join(const Arguments& /*arguments*/) {
  const Node node;
  const auto group = Group::join(node.worker, {.timeout = 1500ms}).wait();
  std::cout << (group ? "joined" : to_string(group.error())) + "\n" << std::flush;
}

Outcome under_mpirun(int processes, Routine routine) {
  Arguments command{"mpirun",
                    "--allow-run-as-root",
                    "--oversubscribe",
                    "--bind-to",
                    "none",
                    "--host",
                    "localhost",
                    "--mca",
                    "oob_tcp_if_include",
                    "lo",
                    "-np",
                    std::to_string(processes)};
  for (const std::string& word : command_for(routine)) command.push_back(word);
  return run(command);
}

bool can_use_mpirun() {
#ifdef FERRY_HAS_PMIX
  if (run({"mpirun", "--version"}).status == 0) return true;
#endif
  skip("it needs a build with PMIx, and mpirun");
  return false;
}

}  // namespace

TEST_CASE("members that dial each other at once keep their sends in order") {
  const Node node(each_link());
  for (int round = 0; round < 5; ++round) {
    std::vector<Group> groups = ok(Group::local(node.context, 3));
    CHECK(ok(groups[0].worker().describe()).endpoints.empty());
    const auto size_at = [](std::uint64_t index) { return index % 10 == 3 ? 100 * kib : 8; };
    for (std::uint64_t index = 0; index < 30; ++index) {
      for (const Group& group : groups) {
        for (int other = 0; other < 3; ++other)
          group.send(other, 1, pattern(size_at(index), index)).detach();
      }
    }
    for (const Group& group : groups) {
      for (int other = 0; other < 3; ++other) {
        for (std::uint64_t index = 0; index < 30; ++index)
          REQUIRE(has_pattern(ok(group.recv(other, 1)), size_at(index), index));
      }
      CHECK(ok(group.worker().describe()).endpoints.size() == 4);
    }
    for (Group& group : groups) {
      Worker worker = group.worker();
      ok(std::move(group).close());
      ok(std::move(worker).close());
    }
  }
}

TEST_CASE("a barrier holds everyone until the last has come") {
  const Node node;
  const std::vector<Group> groups = ok(Group::local(node.context, 3));
  auto second = groups[1].barrier();
  check_mentions(fails(groups[0].barrier().timeout(500ms), Errc::timed_out), "waits for rank 2");
  CHECK_FALSE(second.ready());
  ok(groups[2].barrier());
  ok(second.wait());
  ok(ok(Group::local(node.context, 1)).front().barrier());
}

TEST_CASE("a group's calls keep the rules of an endpoint's before it is connected") {
  const Node node;
  const Worker late = ok(node.context.spawn_worker());
  const std::vector addresses{ok(node.worker.address()), ok(late.address())};
  const Group first = ok(Group::from_addresses(node.worker, 0, addresses));
  CHECK(fails(first.send(1, 1, Buffer::copy_of("withdrawn")).timeout(5ms), Errc::timed_out)
            .buffer.size() == 9);
  CHECK(fails(first.recv_into(1, 1, pattern(4)).timeout(5ms), Errc::timed_out).buffer.size() == 4);
  CHECK(fails(first.send(2, 1, pattern(3)), Errc::invalid_argument).buffer.size() == 3);
  first.recv(1, 2).detach();
  auto unread = first.recv(1, 2);
  first.send_copy(1, 1, "queued").detach();

  const Group second = ok(Group::from_addresses(late, 1, addresses));
  const auto message = ok(late.recv(1));
  CHECK((message.data.text() == "queued" && second.rank_of(message.sender) == 0));
  CHECK(ok(second.endpoint(0)) == message.sender);
  ok(second.send_copy(0, 2, "kept"));
  static_cast<void>(ok(when_all(std::move(unread))));
  CHECK(text_of(ok(first.recv(1, 2))) == "kept");
  CHECK_FALSE(first.rank_of(message.sender));
}

TEST_CASE("a member's first message has its rank, however soon it arrives") {
  const Node node;
  const Worker other = ok(node.context.spawn_worker());
  const std::vector addresses{ok(node.worker.address()), ok(other.address())};
  for (int round = 0; round < 500; ++round) {
    const Group first = ok(Group::from_addresses(node.worker, 0, addresses));
    const Group second = ok(Group::from_addresses(other, 1, addresses));
    const auto rank_of_sender = [&second](const Result<From<Message>>& message) {
      return message ? second.rank_of(message->sender).value_or(-1) : -2;
    };
    auto rank = other.recv(1).then(rank_of_sender);
    ok(first.send_copy(1, 1, "first"));
    REQUIRE(ok(std::move(rank)) == 0);
  }
}

TEST_CASE("addresses that cannot make a group are refused") {
  const Node node;
  const WorkerAddress own = ok(node.worker.address());
  const WorkerAddress other = ok(ok(node.context.spawn_worker()).address());
  check_mentions(fails(Group::from_addresses(node.worker, 2, {own, other}), Errc::invalid_argument),
                 "rank 2");
  check_mentions(fails(Group::from_addresses(node.worker, 1, {own, other}), Errc::invalid_argument),
                 "not this worker's");
  fails(Group::from_addresses(node.worker, 0, {own, own}), Errc::invalid_argument);
  fails(Group::local(node.context, 0), Errc::invalid_argument);

  Group group = ok(Group::from_addresses(node.worker, 0, {own, other}, {.timeout = 50ms}));
  auto sending = group.send_copy(1, 1, "to nobody");
  check_mentions(fails(std::move(group).close(), Errc::timed_out), "not delivered");
  check_mentions(fails(sending.wait(), Errc::timed_out), "rank 1 did not arrive within 50 ms");
}

TEST_CASE("a member's death fails what waits on it and names the rank") {
  Launch launch(4, each_link());
  const Routine survive = [](const Arguments&) {
    const Node node;
    const Group group = ok(Group::join(node.worker));
    ok(group.barrier());
    if (group.rank() == 1) {
      auto waiting = group.recv(2, "never");
      ok(group.send_copy(2, "die", ""));
      check_mentions(fails(waiting.wait(), Errc::peer_lost), "rank 2");
    }
    check_mentions(fails(group.barrier(), Errc::peer_lost), "rank 2");
    check_mentions(fails(group.recv(2, "never"), Errc::peer_lost), "rank 2");
  };
  for (const int rank : {0, 1, 3}) launch.start(rank, survive);
  launch.start(2, [](const Arguments&) {
    const Node node;
    const Group group = ok(Group::join(node.worker));
    ok(group.barrier());
    ok(group.recv(1, "die"));
    ::_exit(0);
  });
  launch.finish();
}

TEST_CASE("ranks meet by the launcher's variables in any order") {
  Launch launch(3);
  for (const int rank : {2, 1, 0}) launch.start(rank, pass_round, {"MASTER_ADDR= localhost "});
  launch.finish();
}

TEST_CASE("a rank that never arrives is a timeout that names it") {
  Launch without_others(4);
  Launch without_master(2);
  Process& master = without_others.start(0, print_failure_to_join);
  Process& second = without_others.start(2, print_failure_to_join);
  Process& confused = without_others.start(1, print_failure_to_join, {"WORLD_SIZE=2"});
  Process& alone = without_master.start(1, print_failure_to_join);
  for (Process* process : {&master, &second})
    check_mentions(process->read_rest(),
                   "timed_out: cannot join the group: ranks 1, 3 did not arrive");
  check_mentions(confused.read_rest(), "WORLD_SIZE is 4 at rank 0, and 2 at rank 1");
  check_mentions(alone.read_rest(), "timed_out: cannot join the group: rank 0 did not arrive");
}

TEST_CASE("launcher variables that make no sense are named") {
  const auto join = [](const Arguments& variables) {
    return output_of(command_for(print_failure_to_join), variables);
  };
  check_mentions(join({}), "no launcher");
  check_mentions(join({"RANK=0"}), "WORLD_SIZE is not set");
  check_mentions(join({"RANK=2", "WORLD_SIZE=2"}), "RANK is \"2\", not a number from 0 to 1");
  check_mentions(join({"RANK=0", "WORLD_SIZE=1", "MASTER_ADDR=127.0.0.1", "MASTER_PORT=http"}),
                 "MASTER_PORT is \"http\"");
}

TEST_CASE("ranks meet through PMIx under mpirun") {
  if (!can_use_mpirun()) return;
  const Outcome outcome = under_mpirun(4, pass_round);
  CHECK(outcome.status == 0);
  for (int rank = 0; rank < 4; ++rank)
    check_mentions(outcome.output, "rank " + std::to_string(rank) + " of 4");
}

TEST_CASE("a rank that never arrives under mpirun is named") {
  if (!can_use_mpirun()) return;
  const Outcome outcome = under_mpirun(3, [](const Arguments& arguments) {
    // This one stays until mpirun ends the job, which the others' failure makes it do.
    const char* rank = std::getenv("PMIX_RANK");
    if (rank != nullptr && *rank == '1') ::pause();
    print_failure_to_join(arguments);
    ::_exit(1);
  });
  check_mentions(outcome.output, "timed_out: cannot join the group: rank 1 did not arrive");
}

TEST_CASE("sends keep their order while the connection comes up") {
  const Node node;
  const Worker other = ok(node.context.spawn_worker());
  const std::vector addresses{ok(node.worker.address()), ok(other.address())};
  for (int round = 0; round < thinned_when_slow(30, 5); ++round) {
    const Group first = ok(Group::from_addresses(node.worker, 0, addresses));
    const Group second = ok(Group::from_addresses(other, 1, addresses));
    const auto connection = first.endpoint(1);
    int sent = 0;
    for (int more = 200; more > 0 && sent < 5000; more -= connection.ready() ? 1 : 0)
      first.send_value(1, 1, sent++).detach();
    for (int index = 0; index < sent; ++index) REQUIRE(ok(second.recv_value<int>(0, 1)) == index);
  }
}

TEST_CASE("a barrier passes a send queue that is full") {
  const Node node({{"send_queue_length", "1"}, {"receive_budget", "256K"}});
  const std::vector<Group> groups = ok(Group::local(node.context, 2));
  auto waiting = groups[1].send(0, 1, pattern(mib));
  fails(groups[1].send(0, 1, pattern(mib)), Errc::queue_full);
  auto second = groups[1].barrier();
  ok(groups[0].barrier());
  ok(second.wait());
  CHECK(has_pattern(ok(groups[0].recv(1, 1)), mib));
}

TEST_CASE("closing a group reports a dropped send that found no connection") {
  const Node node({{"log_level", "off"}});
  Worker gone = ok(node.context.spawn_worker());
  Group group =
      ok(Group::from_addresses(node.worker, 0, {ok(node.worker.address()), ok(gone.address())}));
  ok(std::move(gone).close());
  group.send_copy(1, 1, "lost").detach();
  fails(group.endpoint(1), Errc::peer_lost);
  check_mentions(fails(std::move(group).close(), Errc::peer_lost), "rank 1");
}

}  // namespace ferry::testing
