#include <ferry/ferry.hpp>
#include <iostream>

using namespace std::chrono_literals;

ferry::Task<void> echo(ferry::Endpoint peer) {
  while (auto message = co_await peer.recv(ferry::any_tag)) {
    auto sent = co_await peer.send(message->tag, std::move(message->data));
    if (!sent) break;
  }
}

int main() {
  auto context = ferry::Context::create().expect("start ferry");
  auto worker = context.spawn_worker().expect("spawn a worker");
  auto listener = worker.listen("127.0.0.1:0", echo).wait().expect("listen");
  auto peer = worker.connect(listener.address()).wait().expect("connect");
  peer.send("greeting", ferry::Buffer::copy_of("hello")).wait().expect("send");
  auto reply = peer.recv("greeting").timeout(1s).wait().expect("receive");
  std::cout << reply.data.text() << " over " << peer.transport() << '\n';
}
