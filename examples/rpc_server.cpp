#include <ferry/ferry.hpp>
#include <iostream>
#include <map>

using ferry::ActiveMessage;
using ferry::Bytes;
using ferry::Result;

// A key-value store. Handlers run one at a time on the worker, so the map needs no lock.
Result<ferry::Listener> serve(const ferry::Worker& worker, std::string_view address) {
  const auto store = std::make_shared<std::map<std::string, Bytes, std::less<>>>();
  worker.on_am("set", [store](ActiveMessage request) {
    (*store)[std::string(request.header.text())] = std::move(request.data).freeze();
    return Bytes();
  });
  worker.on_am("get", [store](const ActiveMessage& request) -> Result<Bytes> {
    const auto found = store->find(request.header.text());
    if (found == store->end()) return ferry::Error(ferry::Errc::not_found, "no such key");
    return found->second;
  });
  return worker.listen(address, [](ferry::Endpoint client) { std::move(client).detach(); }).wait();
}

int main() {
  auto context = ferry::Context::create().expect("start ferry");
  auto server = context.spawn_worker().expect("spawn a worker");
  auto listener = serve(server, "127.0.0.1:0").expect("listen");

  auto client = context.local_worker().expect("make a local worker");
  auto peer = client.connect(listener.address()).wait().expect("connect");
  peer.call("set", Bytes::copy_of("blue"), {.header = "colour"}).wait().expect("set");
  for (const char* key : {"colour", "size"}) {
    auto reply = peer.call("get", Bytes(), {.header = key}).wait();
    std::cout << key << ": " << (reply ? reply->text() : to_string(reply.error().code())) << '\n';
  }
}
