#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "tests/support/pair.hpp"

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

}  // namespace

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
