#include <ferry/actor.hpp>
#include <iostream>

caf::behavior counter(int start) {
  return {[total = std::make_shared<int>(start)](int more) { return *total += more; }};
}

// With no argument it hosts the actor. With that host's address, it adds 1 to it.
int main(int argc, char** argv) {
  auto context = ferry::Context::create().expect("start ferry");
  auto worker = context.spawn_worker().expect("spawn a worker");
  if (argc == 1) {
    auto actor = ferry::spawn(worker, counter, 0).expect("spawn");
    ferry::publish(context, "counter", actor).expect("publish");
    auto address = worker.address().wait().expect("get an address");
    std::cout << address.text() << '\n' << std::flush;
    std::cin.get();
    return 0;
  }
  auto address = ferry::WorkerAddress::from_bytes(argv[1]).expect("read the address");
  auto host = worker.connect(address).wait().expect("connect");
  auto remote = ferry::lookup(host, "counter").wait().expect("look the actor up");
  auto total = ferry::request<int>(worker, remote, 1).timeout(std::chrono::seconds(5));
  std::cout << total.wait().expect("ask") << '\n';
}
