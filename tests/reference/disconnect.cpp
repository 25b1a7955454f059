#include <unistd.h>

#include <iostream>

#include "tests/support/pair.hpp"

namespace ferry::testing {

TEST_CASE("a server sees that a client has exited without closing") {
  const auto environment = environment_with(each_link());
  const Routine serve = [](const std::vector<std::string>&) {
    const Node node;
    const Listener listener = ok(node.worker.listen("127.0.0.1:0"));
    std::cout << listener.address() << '\n' << std::flush;
    Endpoint client = ok(listener.accept());
    ok(client.send_copy(1, "go"));
    fails(client.recv(any_tag), Errc::peer_lost);
    CHECK_FALSE(client.is_open());
    // Whether the client lived to confirm the message is a matter of timing.
    const auto closed = std::move(client).close().wait();
    CHECK((closed || closed.error().code() == Errc::peer_lost));
  };
  const Routine vanish = [](const std::vector<std::string>& arguments) {
    const Node node;
    const Endpoint server = ok(node.worker.connect(arguments[0]));
    ok(server.recv(1));
    ::_exit(0);
  };
  Process server(command_for(serve), {environment});
  CHECK(run(command_for(vanish, {server.read_line().value_or("")}), environment).status == 0);
  CHECK(server.wait() == 0);
}

}  // namespace ferry::testing
