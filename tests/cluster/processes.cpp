#include <unistd.h>

#include <csignal>
#include <iostream>

#include "tests/cluster/support.hpp"
#include "tests/support/etcd.hpp"

// Members that are processes of their own, with the default options and transports.

namespace ferry::testing {
namespace {

/// Its singleton answers `get_atom` with its fencing number, and a number with the process id.
void host_leader(const std::vector<std::string>& arguments) {
  const Context context = ok(make_member_context());
  const Worker worker = ok(context.spawn_worker());
  const ClusterOptions options{.name = arguments[0],
                               .lease = std::chrono::seconds(std::stoi(arguments[1]))};
  const Member member = ok(Member::join(worker, options));
  const auto leader = [](caf::event_based_actor*, std::uint64_t number) -> caf::behavior {
    return {[number](caf::get_atom) { return number; },
            [](std::int32_t) { return static_cast<std::int32_t>(::getpid()); }};
  };
  ok(member.singleton("leader",
                      [&](std::uint64_t number) { return spawn(worker, leader, number); }));
  std::cout << "offered\n" << std::flush;
  for (;;) ::pause();
}

struct HostProcess {
  HostProcess(const std::string& directory, const std::string& name, int lease_seconds)
      : process(command_for(host_leader, {name, std::to_string(lease_seconds)}),
                {.environment = {"FERRY_CLUSTER=" + directory}}) {
    REQUIRE(process.read_line() == "offered");
  }
  HostProcess(const HostProcess&) = delete;
  HostProcess& operator=(const HostProcess&) = delete;
  ~HostProcess() { process.kill(); }

  Process process;
};

/// `disturb` is called while the first host has the singleton.
void move_leader_by_kill_and_freeze(const Worker& worker, const std::string& directory,
                                    const std::function<void()>& disturb) {
  const Member user =
      ok(Member::join(worker, {.directory = directory, .name = "user", .lease = endless_lease}));
  const NameRef<> leader = user.follow("leader");
  const MemberEvents events = user.events();
  std::uint64_t number = 0;
  const auto check_runs_in = [&](const HostProcess& host) {
    CHECK(ask_until_answered<std::int32_t>(leader, 0) == host.process.id());
    const auto now = ask_until_answered<std::uint64_t>(leader, caf::get_atom_v);
    CHECK(now > std::exchange(number, now));
  };
  HostProcess killed(directory, "killed", 600);
  check_runs_in(killed);
  disturb();
  CHECK(ask_until_answered<std::uint64_t>(leader, caf::get_atom_v) == number);

  HostProcess frozen(directory, "frozen", 2);
  killed.process.kill();
  check_runs_in(frozen);
  const caf::actor stale = leader.get();

  const HostProcess last(directory, "last", 600);
  frozen.process.signal(SIGSTOP);
  check_runs_in(last);
  frozen.process.signal(SIGCONT);
  for (const char* each : {"joined user", "joined killed", "joined frozen", "lost killed",
                           "joined last", "lost frozen", "joined frozen"})
    CHECK(next_event(events) == each);
  CHECK_FALSE(request(worker, stale, caf::get_atom_v).wait());
}

TEST_CASE("a singleton moves from a killed process and from a stopped one") {
  const Context context = ok(make_member_context());
  const Worker worker = ok(context.spawn_worker());
  const Listener directory = ok(host_directory(worker, "127.0.0.1:0"));
  move_leader_by_kill_and_freeze(worker, directory.address(), [] {});
}

TEST_CASE("a singleton stays when etcd's leader is killed, and then still moves") {
  if (!Etcd::is_available()) return;
  Etcd etcd({.members = 3});
  const Context context = ok(make_member_context());
  const Worker worker = ok(context.spawn_worker());
  move_leader_by_kill_and_freeze(worker, etcd.address(etcd.leader()),
                                 [&etcd] { etcd.kill(etcd.leader()); });
}

}  // namespace
}  // namespace ferry::testing
