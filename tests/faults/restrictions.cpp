#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iostream>

#include "tests/support/pair.hpp"
#include "tests/support/scripted_peer.hpp"

namespace ferry::testing {
namespace {

/// Makes one system call fail with EPERM in all threads of this process, as a container would.
void forbid(std::uint32_t system_call) {
  std::array<sock_filter, 4> filter{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, system_call, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{filter.size(), filter.data()};
  REQUIRE(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  REQUIRE(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) ==
          0);
}

/// Dials and exchanges a small and a large message. Prints the link, or why not.
void dial_and_report(const std::string& address) {
  const auto outcome = [&address]() -> Result<std::string> {
    FERRY_TRY(const Context context, Context::create(Config().set("log_level", "off")));
    FERRY_TRY(const Worker worker, context.spawn_worker());
    FERRY_TRY(const Endpoint peer, worker.connect(address).wait());
    for (const std::size_t size : {std::size_t{8}, mib}) {
      peer.send(1, pattern(size)).detach();
      FERRY_TRY(const Message back, peer.recv(1).wait());
      REQUIRE(has_pattern(back, size));
    }
    return "over " + peer.transport();
  }();
  std::cout << (outcome ? *outcome : outcome.error().message()) << std::flush;
  // A sanitizer's own work at exit may be forbidden too.
  ::_exit(0);
}

Task<void> echo_all(Endpoint peer) {
  while (auto message = co_await peer.recv(any_tag))
    peer.send(message->tag, std::move(message->data)).detach();
}

}  // namespace

TEST_CASE("with any one system call forbidden a connection works or fails with the cause") {
  const Routine restricted = [](const std::vector<std::string>& arguments) {
    forbid(static_cast<std::uint32_t>(std::stoul(arguments[1])));
    dial_and_report(arguments[0]);
  };
  const Node node({{"log_level", "off"}});
  const Listener listener = ok(node.worker.listen("127.0.0.1:0", echo_all));
  for (const int call :
       {SYS_memfd_create, SYS_ftruncate, SYS_process_vm_readv, SYS_sendmsg, SYS_recvmsg,
        SYS_getsockopt, SYS_setsockopt, SYS_socket, SYS_connect, SYS_epoll_create1, SYS_epoll_ctl,
        SYS_eventfd2, SYS_timerfd_create, SYS_getrandom, SYS_sched_yield, SYS_prctl, SYS_fcntl}) {
    CAPTURE(call);
    const Outcome outcome =
        run(command_for(restricted, {listener.address(), std::to_string(call)}));
    CHECK_MESSAGE(outcome.status == 0, outcome.output);
    if (!outcome.output.starts_with("over")) check_mentions(outcome.output, "not permitted");
  }
}

TEST_CASE("a failed write is the cause of the loss although the connection is then reset") {
  const Routine unable_to_write = [](const auto&) {
    const ScriptedPeer peer;
    const Endpoint endpoint = ok(peer.listener.accept());
    forbid(SYS_sendto);
    // All in one turn, so that the worker reads its socket only after the reset.
    ok(peer.node.worker.sleep(0s).then([&](const Result<void>&) {
      endpoint.send_value(1, 0).detach();
      pollfd awaited{peer.socket.descriptor(), POLLRDHUP, 0};
      REQUIRE(::poll(&awaited, 1, 10'000) == 1);
      // The kernel answers bytes for a socket that is shut down with a reset.
      REQUIRE(::write(awaited.fd, "", 1) == 1);
      awaited.events = 0;
      REQUIRE(::poll(&awaited, 1, 10'000) == 1);
    }));
    std::cout << fails(endpoint.recv(1), Errc::peer_lost).message() << std::flush;
    ::_exit(0);
  };
  check_mentions(output_of(command_for(unable_to_write)),
                 "cannot write to its socket: Operation not permitted");
}

TEST_CASE("where no thread can be started that is an error") {
  const Routine threadless = [](const auto&) {
    const Node node;
    forbid(SYS_clone3);
    forbid(SYS_clone);
    check_mentions(fails(node.context.spawn_worker(), Errc::system), "cannot start a thread");
    fails(Context::create(), Errc::system);
    check_mentions(fails(node.worker.listen("localhost:0"), Errc::system), "thread");
    ok(node.worker.listen("127.0.0.1:0"));
    ::_exit(0);
  };
  const Outcome outcome = run(command_for(threadless));
  CHECK_MESSAGE(outcome.status == 0, outcome.output);
}

TEST_CASE("a peer in namespaces of its own gets the best link that still works") {
  const Routine contained = [](const std::vector<std::string>& arguments) {
    dial_and_report(arguments[0]);
  };
  if (const Outcome probe = run({"unshare", "--user", "--map-root-user", "true"});
      probe.status != 0)
    return skip("it needs user namespaces: " + probe.output);
  const Node node({{"log_level", "off"}});
  const std::string path = "unix:/tmp/ferry-contained-" + std::to_string(::getpid());
  const Listener by_path = ok(node.worker.listen(path, echo_all));
  const Listener by_port = ok(node.worker.listen("127.0.0.1:0", echo_all));
  const auto report = [contained](const char* kind, const std::string& address) {
    std::vector<std::string> command{"unshare", "--user", "--map-root-user", "--fork", kind};
    std::ranges::move(command_for(contained, {address}), std::back_inserter(command));
    return output_of(command);
  };
  for (const char* kind : {"--pid", "--ipc", "--mount", "--net"})
    CHECK(report(kind, path) == "over shm");
  CHECK(report("--pid", by_port.address()) == "over shm");
  check_mentions(report("--net", by_port.address()), "unreachable");
}

TEST_CASE("peers that poll on one core take turns") {
#ifdef FERRY_NO_BLOCK_CACHE
  return skip("a sanitizer makes each turn nearly as long as a time slice");
#endif
  const Routine on_one_core = [](const std::vector<std::string>& arguments) {
    REQUIRE(tools::pin_to_core(::sched_getcpu()));
    const Pair pair({{"transports", arguments[0]}, {"progress", "polling"}}, echo);
    // At a time slice for each, these would take longer than the test has.
    for (int round = 0; round < 20'000; ++round) {
      ok(pair.peer().send_value(1, round));
      REQUIRE(ok(pair.peer().recv_value<int>(1)) == round);
    }
  };
  for (const char* link : {"shm", "tcp"}) CHECK(run(command_for(on_one_core, {link})).status == 0);
}

TEST_CASE("where cross-memory attach is refused large payloads go in chunks") {
  Pair pair({{"transports", "shm"}}, [](Side& side) {
    forbid(SYS_process_vm_readv);
    side.tell();
    echo(side);
  });
  pair.hear();
  for (std::uint64_t seed = 0; seed < 3; ++seed)
    pair.peer().send(1, pattern(3 * mib, seed)).detach();
  for (std::uint64_t seed = 0; seed < 3; ++seed)
    CHECK(has_pattern(ok(pair.peer().recv(1)), 3 * mib, seed));
}

TEST_CASE("with cross-memory attach a payload is read from a sender that is not running") {
  const Script offer_and_rest = [](Side& side) {
    side.peer().send(1, pattern(3 * mib)).detach();
    ::pause();
  };
  int scope = 0;
  std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> scope;
  if (scope > 1) return skip("this machine forbids cross-memory attach");
  const Pair pair({{"transports", "shm"}}, offer_and_rest, Pair::Remote::local);
  CHECK(has_pattern(ok(pair.peer().recv(1)), 3 * mib));
  pair.process().signal(SIGKILL);
}

TEST_CASE("where shared memory cannot be set up the connection uses TCP") {
  Pair pair({}, [](Side& side) {
    const Node shm_only({{"transports", "shm"}, {"log_level", "error"}});
    forbid(SYS_memfd_create);
    const std::string address = side.peer().peer_address();
    const Endpoint second = ok(side.worker.connect(address));
    ok(second.send_copy(1, second.transport()));

    const Listener listener = ok(shm_only.worker.listen("127.0.0.1:0"));
    check_mentions(fails(side.worker.connect(listener.address()), Errc::unsupported),
                   "Operation not permitted");
    const Node later;
    check_mentions(later.context.transports().front().unusable.value_or(""),
                   "Operation not permitted");
    fails(Context::create(Config().set("transports", "shm")), Errc::unsupported);
  });
  const Endpoint second = ok(pair.listener.accept());
  CHECK(text_of(ok(second.recv(1))) == "tcp");
  pair.finish();
}

TEST_CASE("a worker's thread keeps the application's signal mask and works among signals") {
  const Pair pair(each_link({{"progress", "blocking"}}), [](Side& side) {
    ok(side.worker.sleep(0s).then([](const Result<void>&) {
      sigset_t blocked;
      ::pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
      CHECK(::sigismember(&blocked, SIGTERM) == 0);
    }));
    struct sigaction interrupt{};
    interrupt.sa_handler = [](int) {};
    ::sigaction(SIGALRM, &interrupt, nullptr);
    // With this thread out of the way, they go to Ferry's.
    sigset_t alarm;
    ::sigemptyset(&alarm);
    ::sigaddset(&alarm, SIGALRM);
    ::pthread_sigmask(SIG_BLOCK, &alarm, nullptr);
    ::ualarm(200, 200);
    echo(side);
  });
  for (std::uint64_t round = 0; round < 500; ++round) {
    ok(pair.peer().send(1, pattern(round * kib, round)));
    REQUIRE(has_pattern(ok(pair.peer().recv(1)), round * kib, round));
  }
}

TEST_CASE("without a GPU asking for its memory is an error that says why") {
  const auto names = gpu_names();
  if (names) return skip("this machine has a GPU");
  check_mentions(names.error(), "CUDA is unusable: ");
  CHECK(devices() == std::vector{Device()});
  check_mentions(fails(Device::named("cuda:0"), Errc::not_found), names.error().message());
  check_mentions(fails(Buffer::allocate(8, Device(), MemoryKind::pinned), Errc::unsupported),
                 names.error().message());
  fails(unsafe::borrow_cuda(nullptr, 0, [] {}), Errc::unsupported);
}

}  // namespace ferry::testing
