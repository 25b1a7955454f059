#include <ferry/actor.hpp>
#include <iostream>
#include <map>

using Store = ferry::TypedActor<caf::result<void>(caf::put_atom, std::string, ferry::Bytes),
                                caf::result<ferry::Bytes>(caf::get_atom, std::string)>;

Store::behavior_type store(std::map<std::string, ferry::Bytes> initial) {
  const auto values = std::make_shared<decltype(initial)>(std::move(initial));
  return {
      [=](caf::put_atom, const std::string& key, const ferry::Bytes& value) {
        (*values)[key] = value;
      },
      [=](caf::get_atom, const std::string& key) -> caf::result<ferry::Bytes> {
        if (values->contains(key)) return values->at(key);
        return ferry::to_caf_error({ferry::Errc::not_found, "no such key"});
      },
  };
}

ferry::Task<ferry::Result<void>> use(const ferry::Worker& worker, const std::string& address) {
  FERRY_CO_TRY(const auto server, co_await worker.connect(address));
  FERRY_CO_TRY(const auto remote, co_await ferry::lookup<Store>(server, "store"));
  const auto blue = ferry::Bytes::copy_of("blue");
  FERRY_CO_TRY(co_await ferry::request(worker, remote, caf::put_atom_v, "colour", blue));
  for (const char* key : {"colour", "size"}) {
    auto value = co_await ferry::request<ferry::Bytes>(worker, remote, caf::get_atom_v, key);
    std::cout << key << ": " << (value ? value->text() : value.error().message()) << '\n';
  }
  co_return {};
}

// Two contexts are two nodes, here in one process.
int main() {
  auto server = ferry::Context::create().expect("start the server");
  auto serving = server.spawn_worker().expect("spawn a worker");
  auto actor = ferry::spawn(serving, store, std::map<std::string, ferry::Bytes>()).expect("spawn");
  ferry::publish(server, "store", actor).expect("publish");
  auto keep = [](ferry::Endpoint peer) { std::move(peer).detach(); };
  auto listener = serving.listen("127.0.0.1:0", keep).wait().expect("listen");

  auto client = ferry::Context::create().expect("start the client");
  auto worker = client.local_worker().expect("make a local worker");
  worker.block_on(use, worker.clone(), listener.address()).expect("use the store");
}
