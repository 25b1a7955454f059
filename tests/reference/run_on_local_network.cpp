#include "tests/support/launch.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {

TEST_CASE("four processes in a full mesh each get the sum of the other ranks") {
  Launch launch(4, each_link());
  for (int rank = 0; rank < 4; ++rank) {
    launch.start(rank, [](const std::vector<std::string>&) {
      const Node node;
      Group group = ok(Group::join(node.worker));
      int sum = 0;
      for (int other = 0; other < group.size(); ++other) {
        if (other != group.rank()) group.send_value(other, "rank", group.rank()).detach();
      }
      for (int other = 0; other < group.size(); ++other) {
        if (other != group.rank()) sum += ok(group.recv_value<int>(other, "rank"));
      }
      CHECK(sum == 0 + 1 + 2 + 3 - group.rank());
      ok(std::move(group).close());
    });
  }
  launch.finish();
}

}  // namespace ferry::testing
