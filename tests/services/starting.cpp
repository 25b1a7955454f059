// Forming a group on one host, when processes die, ports are taken or variables are odd.

#include "tests/services/starting.hpp"

#include <unistd.h>

#include <csignal>

#include "tests/support/own_loopback.hpp"
#include "tests/support/raw_socket.hpp"
#include "tools/process/reserved_port.hpp"

namespace ferry::testing::starting {
namespace {

Words job_at(int port, int size) {
  return {"MASTER_ADDR=127.0.0.1", "MASTER_PORT=" + std::to_string(port),
          "WORLD_SIZE=" + std::to_string(size)};
}

/// A job whose launcher holds MASTER_PORT, so that Ferry's first choice is `port`.
Words torchrun_job_before(int port) {
  return job_at(port - 1, 2) + Words{"TORCHELASTIC_USE_AGENT_STORE=True", "TEST_JOB=torchrun"};
}

/// What srun sets, with a stray WORLD_SIZE.
Words slurm_task(int rank, const std::string& step, const std::string& nodes) {
  return {"RANK=",
          "WORLD_SIZE=7",
          "SLURM_JOB_ID=" + std::to_string(::getpid()),
          "SLURM_STEP_ID=" + step,
          "SLURM_PROCID=" + std::to_string(rank),
          "SLURM_NTASKS=8",
          "SLURM_STEP_NUM_TASKS=2",
          "SLURM_STEP_NODELIST=" + nodes,
          "TEST_JOB=" + step};
}

template <class T>
std::string little_endian(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// The greeting of rank 1 of 2 in wire version 1, without its worker address.
std::string first_enrolment_fields() {
  return little_endian(1) + little_endian(2) + little_endian(std::chrono::nanoseconds(60s).count());
}

}  // namespace

TEST_CASE("a rank that dies while meeting gives up its place, and a living one keeps it") {
  const tools::ReservedPort port;
  const Words job = job_at(port.number(), 3);
  Rank master(0, job);
  Rank doomed(1, job);
  master.await("rank 1 has come");
  check_mentions(Rank(1, job).output(), "another process has RANK 1");
  doomed.process().kill();
  Rank last(2, job);
  master.await("rank 2 has come");
  Rank restarted(1, job);
  for (Rank* rank : {&master, &restarted, &last}) rank->check_joins();
}

TEST_CASE("a restarted rank takes the place of one that has fallen silent") {
  const tools::ReservedPort port;
  const Words job = job_at(port.number(), 3);
  Rank master(0, job + Words{"FERRY_HEARTBEAT_TIMEOUT=3s"}, {}, only_join);
  Rank silent(1, job, {}, only_join);
  master.await("rank 1 has come");
  silent.process().signal(SIGSTOP);
  Rank restarted(1, job, {}, only_join);
  Rank last(2, job, {}, only_join);
  for (Rank* rank : {&master, &restarted, &last}) rank->check_joins();
}

TEST_CASE("ranks wait for a rank 0 that restarts while meeting") {
  const tools::ReservedPort port;
  const Words job = job_at(port.number(), 3);
  Rank doomed(0, job);
  Rank early(1, Words{"MASTER_ADDR= 127.0.0.1\r", "WORLD_SIZE=3\r", "RANK= 1 "} + job);
  doomed.await("rank 1 has come");
  doomed.process().kill();
  Rank master(0, job);
  Rank last(2, job);
  for (Rank* rank : {&master, &early, &last}) rank->check_joins();
}

TEST_CASE("a torchrun job meets although another program has the port after MASTER_PORT") {
  const RawSocket store = RawSocket::listen();
  const Words job =
      torchrun_job_before(std::stoi(store.address().substr(store.address().rfind(':') + 1)));
  Rank other(1, job);
  Rank master(0, job);
  for (Rank* rank : {&master, &other}) rank->check_joins();
}

TEST_CASE("two jobs that want one port do not mix") {
  const tools::ReservedPort port;
  Rank plain_master(0, job_at(port.number(), 2));
  plain_master.await("listening on");
  Rank other(1, torchrun_job_before(port.number()));
  other.await("another job is meeting");
  Rank master(0, torchrun_job_before(port.number()));
  for (Rank* rank : {&master, &other}) rank->check_joins();
  check_mentions(Rank(0, job_at(port.number(), 2) + Words{"TEST_JOIN_MS=50"}).output(),
                 "Address already in use; choose another MASTER_PORT");
  Rank plain_other(1, job_at(port.number(), 2));
  for (Rank* rank : {&plain_master, &plain_other}) rank->check_joins();
}

TEST_CASE("jobs that the launcher tells apart do not mix on one MASTER_PORT") {
  const tools::ReservedPort port;
  Words one = Words{"TORCHELASTIC_RUN_ID=one", "TEST_JOB=one"};
  Words two = Words{"TORCHELASTIC_RUN_ID=two", "TEST_JOB=two"};
  SUBCASE("by torchrun's id") {}
  SUBCASE("by Slurm's step") {
    const Words in_step{"SLURM_JOB_ID=1", "SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=2"};
    one = in_step + Words{"SLURM_STEP_ID=1", "TEST_JOB=one"};
    two = in_step + Words{"SLURM_STEP_ID=2", "TEST_JOB=two"};
  }
  const Words job = job_at(port.number(), 2);
  Rank first_master(0, one + job);
  Rank second_other(1, two + job);
  second_other.await("another job is meeting");
  Rank first_other(1, one + job);
  for (Rank* rank : {&first_master, &first_other}) rank->check_joins();
  Rank second_master(0, two + job);
  for (Rank* rank : {&second_master, &second_other}) rank->check_joins();
}

TEST_CASE("the steps of a Slurm job each meet by their own variables") {
  Rank first(0, slurm_task(0, "0", "unresolvable"));
  Rank second(0, slurm_task(0, "1", "127.0.[0-1].[1,5-7],other"));
  Rank first_peer(1, slurm_task(1, "0", "unresolvable"));
  Rank second_peer(1, slurm_task(1, "1", "127.0.[0-1].[1,5-7],other"));
  for (Rank* rank : {&first, &second, &first_peer, &second_peer}) rank->check_joins();
}

TEST_CASE("variables that cannot lead to a meeting fail at once") {
  const auto failure = [](const Words& variables) { return Rank(0, variables).output(); };
  for (const char* step : {"", "4294967290"}) {
    check_mentions(
        failure(Words{"WORLD_SIZE=", "SLURM_STEP_NODELIST="} + slurm_task(0, step, "node")),
        "not in a job step; start the program with srun");
  }
  check_mentions(failure(slurm_task(0, "0", "node[1-")), "not a list of nodes");
  check_mentions(failure(Words{"MASTER_ADDR=node:29500"} + job_at(1, 2)),
                 "a port belongs in MASTER_PORT");
}

TEST_CASE("a failure to meet says what was bound or dialled") {
  const tools::ReservedPort port;
  const Words job = job_at(port.number(), 2) + Words{"TEST_JOIN_MS=50"};
  const std::string address = "127.0.0.1:" + std::to_string(port.number());
  const std::string bound = Rank(0, job).output();
  check_mentions(bound, "rank 1 did not arrive within 50 ms; rank 0 listened on " + address);
  check_mentions(bound, "secret or secret_file");
  check_mentions(Rank(1, job).output(), "dialled MASTER_ADDR \"127.0.0.1\" on port " +
                                            std::to_string(port.number()) + " (" + address);
}

TEST_CASE("rank 0 admits the enrolment of wire version 1") {
  const tools::ReservedPort port;
  Rank master(0, job_at(port.number(), 2), {}, only_join);
  master.await("listening on");
  const Node node;
  const std::string own = ok(node.worker.address()).text();
  const std::string greeting = first_enrolment_fields() +
                               little_endian(std::chrono::nanoseconds(60s).count()) +
                               little_endian(static_cast<std::uint16_t>(own.size())) + own;
  const Endpoint peer =
      ok(node.worker.connect("127.0.0.1:" + std::to_string(port.number()), greeting));
  CHECK(text_of(ok(peer.recv(any_tag))).empty());
  CHECK(text_of(ok(peer.recv("addresses"))).ends_with(' ' + own + ' '));
  master.check_joins();
}

TEST_CASE("a rank's enrolment begins as in wire version 1") {
  const Node node;
  const Listener listener = ok(node.worker.listen("127.0.0.1:0", [](ConnectionRequest request) {
    const bool is_known = request.greeting().starts_with(first_enrolment_fields());
    std::move(request).reject(is_known ? "understood" : "garbled");
  }));
  const int port = std::stoi(listener.address().substr(listener.address().rfind(':') + 1));
  check_mentions(Rank(1, job_at(port, 2)).output(), "it rejected the connection: understood");
}

TEST_CASE("worker_ports holds every listener whose port Ferry chooses") {
  const std::string any = own_loopback();
  const std::string host = any.substr(0, any.rfind(':'));
  const Node node({{"worker_host", host}, {"worker_ports", "19502-19503"}});
  Listener listener = ok(node.worker.listen(any));
  CHECK(listener.address() == host + ":19502");
  CHECK(ok(node.worker.connect(ok(node.worker.address()))).peer_address() == host + ":19503");
  const Worker second = ok(node.context.spawn_worker());
  check_mentions(fails(second.address(), Errc::system), "every port of worker_ports, 19502-19503");
  ok(node.worker.listen(host + ":19504"));
  ok(std::move(listener).close());
  ok(second.address());
}

}  // namespace ferry::testing::starting
