#include <deque>
#include <unordered_set>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

void introduce_self(const std::vector<std::string>& arguments) {
  const Node node;
  const Endpoint server = ok(node.worker.connect(ok(WorkerAddress::from_bytes(arguments[0]))));
  const WorkerAddress own = ok(node.worker.address());
  ok(server.send_copy("address", own.bytes()));
  const auto answer = ok(node.worker.recv("answer"));
  CHECK(answer.data.text() == own.text());
  CHECK(answer.sender != server);
}

void serve_by_address(const Options& options, int clients) {
  const Node node(options);
  const WorkerAddress address = ok(node.worker.address());
  std::deque<Process> processes;
  for (int count = 0; count < clients; ++count) {
    processes.emplace_back(command_for(introduce_self, {address.text()}),
                           Process::Options{environment_with(options)});
  }
  std::unordered_set<WorkerAddress> seen;
  for (int count = 0; count < clients; ++count) {
    const auto message = ok(node.worker.recv("address"));
    const WorkerAddress client_address = ok(WorkerAddress::from_bytes(message.data.bytes()));
    CHECK(seen.insert(client_address).second);
    Endpoint client = ok(node.worker.connect(client_address));
    CHECK(client.transport() == options.front().second);
    ok(client.send_copy("answer", client_address.bytes()));
    ok(std::move(client).close());
  }
  for (Process& process : processes) CHECK(process.wait() == 0);
  CHECK(ok(node.worker.describe()).listeners.empty());
}

}  // namespace

TEST_CASE("a worker address can be copied and compared and hashed") {
  const Node node;
  const WorkerAddress address = ok(node.worker.address());
  const WorkerAddress copy = ok(WorkerAddress::from_bytes(address.bytes()));
  CHECK(copy == address);
  CHECK(std::hash<WorkerAddress>()(copy) == std::hash<WorkerAddress>()(address));
  CHECK(ok(node.worker.address()) == address);
  CHECK(ok(ok(node.context.spawn_worker()).address()) != address);
}

TEST_CASE("a client connects by address and is answered by its own") {
  serve_by_address(each_link(), 1);
}

TEST_CASE("several processes connect by address at once") {
  const Options options = each_link();
  for (const int clients : {1, 2, 4, 8}) serve_by_address(options, clients);
}

}  // namespace ferry::testing
