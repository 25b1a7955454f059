#include <algorithm>
#include <ferry/ferry.hpp>
#include <iostream>

// Runs once for each client, and ends with its connection.
ferry::Task<void> serve(ferry::Endpoint client) {
  while (auto request = co_await client.recv("reverse")) {
    std::ranges::reverse(request->data.bytes());
    auto sent = co_await client.send("reversed", std::move(request->data));
    if (!sent) break;
  }
}

int main() {
  auto context = ferry::Context::create().expect("start ferry");
  auto worker = context.spawn_worker().expect("spawn a worker");
  auto listener = worker.listen("127.0.0.1:0", serve).wait().expect("listen");
  std::cout << listener.address() << '\n' << std::flush;
  std::cin.get();  // The worker has its own thread, and serves until the input ends.
}
