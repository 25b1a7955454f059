#include "tests/support/pair.hpp"

namespace ferry::testing {

TEST_CASE("a context describes itself") {
  const Node node;
  const ContextInfo info = node.context.describe();
  CHECK(info.workers == std::vector{node.worker.id()});
  check_mentions(to_string(info), "transport shm is active");
  check_mentions(to_string(info), "option progress is adaptive");
}

TEST_CASE("a worker describes itself") {
  const Node node;
  const Loopback ends(node.worker);
  const WorkerInfo info = ok(node.worker.describe());
  CHECK(info.id == node.worker.id());
  CHECK(info.listeners == std::vector{ends.listener.address()});
  CHECK(info.endpoints.size() == 2);
  check_mentions(to_string(info), "link shm");
}

TEST_CASE("exactly the selected transports are active") {
  using Names = std::vector<std::string>;
  for (const auto& [selection, expected] :
       {std::pair("shm", Names{"shm"}), std::pair("tcp", Names{"tcp"}),
        std::pair("TCP, shm", Names{"shm", "tcp"})}) {
    const Node node({{"transports", selection}});
    Names active;
    for (const TransportInfo& transport : node.context.describe().transports) {
      if (!transport.unusable) active.push_back(transport.name);
    }
    CHECK(active == expected);
    CHECK(ok(node.worker.describe()).transports == expected);
  }
}

}  // namespace ferry::testing
