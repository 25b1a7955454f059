#include <algorithm>
#include <numeric>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

std::vector<std::int64_t> array_from(std::int64_t first) {
  std::vector<std::int64_t> values(1000);
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// Both sides send before they receive.
Task<Result<void>> swap_arrays(Endpoint peer, std::int64_t own, std::int64_t expected) {
  auto sending = peer.send("array", Buffer::adopt(array_from(own)));
  FERRY_CO_TRY(const Message message, co_await peer.recv("array"));
  CHECK(std::ranges::equal(ok(message.data.view<std::int64_t>()), array_from(expected)));
  FERRY_CO_TRY(co_await sending);
  co_return co_await std::move(peer).close();
}

Task<Result<void>> visit(const Worker& worker, std::string address, std::int64_t listener) {
  FERRY_CO_TRY(Endpoint server, co_await worker.connect(address));
  co_return co_await swap_arrays(std::move(server), -listener, listener);
}

void run_clients(Side& side) {
  const int clients = ok(side.peer().recv_value<int>("clients"));
  const Frames addresses = ok(side.peer().recv_frames("addresses"));
  std::vector<Future<void>> visits;
  std::int64_t listener = 0;
  for (const Buffer& address : addresses.frames) {
    ++listener;
    for (int count = 0; count < clients; ++count) {
      visits.push_back(
          side.worker.spawn(visit, side.worker.clone(), std::string(address.text()), listener));
    }
  }
  for (auto& each : visits) ok(each.wait());
}

}  // namespace

TEST_CASE("many clients exchange arrays with several listeners") {
  // Hundreds of TLS handshakes at once are slow under a sanitizer.
  const Options options = each_link({{"connect_timeout", "90s"}});
  for (const int listener_count : {1, 2, 4}) {
    for (const int clients : {10, 50, 100}) {
      if (clients > thinned(clients, 10)) continue;
      std::vector<Future<void>> served;
      Pair pair(options, run_clients);
      std::vector<Listener> listeners;
      std::vector<Buffer> addresses;
      for (std::int64_t number = 1; number <= listener_count; ++number) {
        const auto serve = [&served, number](Endpoint client) {
          const Worker worker = client.worker();
          served.push_back(worker.spawn(swap_arrays, std::move(client), number, -number));
        };
        addresses.push_back(Buffer::copy_of(
            listeners.emplace_back(ok(pair.worker.listen("127.0.0.1:0", serve))).address()));
      }
      ok(pair.peer().send_value("clients", clients));
      ok(pair.peer().send_frames("addresses", std::move(addresses)));
      pair.finish();
      for (Listener& listener : listeners) ok(std::move(listener).close());
      CHECK(std::ssize(served) == listener_count * clients);
      for (auto& each : served) ok(each.wait());
    }
  }
}

}  // namespace ferry::testing
