#include "tools/soak/node.hpp"

#include <cstring>
#include <ferry/ferry.hpp>
#include <iostream>
#include <random>

namespace ferry::soak {
namespace {

using namespace std::chrono_literals;

constexpr Tag call_id = "call";
constexpr Tag message_id = "message";

/// A message is one of these, and then words that follow from it.
struct Stamp {
  std::uint32_t entry;
  std::uint32_t number;
  std::uint64_t words;

  [[nodiscard]] std::uint64_t word(std::uint64_t index) const {
    return ((std::uint64_t{entry} << 32 | number) * 0x9e3779b97f4a7c15 + index) *
           0xd6e8feb86659fd93;
  }
};

Buffer message_for(const Stamp& stamp) {
  std::vector<std::uint64_t> words(2 + stamp.words);
  std::memcpy(words.data(), &stamp, sizeof stamp);
  for (std::uint64_t index = 0; index < stamp.words; ++index) words[2 + index] = stamp.word(index);
  return Buffer::adopt(std::move(words));
}

std::optional<Stamp> stamp_if_intact(const Buffer& data, std::uint32_t entry) {
  Stamp stamp{};
  if (data.size() < sizeof stamp) return std::nullopt;
  std::memcpy(&stamp, data.bytes().data(), sizeof stamp);
  if (stamp.entry != entry || stamp.number >= most_messages ||
      data.size() != sizeof stamp + 8 * stamp.words)
    return std::nullopt;
  const Buffer expected = message_for(stamp);
  return expected.text() == data.text() ? std::optional(stamp) : std::nullopt;
}

class Node {
 public:
  Node(Ledger& ledger, std::uint32_t life) : ledger_(ledger), life_(life), random_(life) {}

  Task<void> serve(ConnectionRequest request) {
    const auto entry = static_cast<std::uint32_t>(std::stoul(request.greeting()));
    ledger_.entries.at(entry).receiver = life_;
    ++serving;
    const auto peer = co_await std::move(request).accept();
    if (peer) {
      auto active = peer->worker().spawn([&]() -> Task<void> {
        while (const auto message = co_await peer->am_recv(message_id)) book(message->data, entry);
      });
      // Messages under one tag match in send order.
      std::uint32_t next = 0;
      while (const auto message = co_await peer->recv(message_id)) {
        const std::uint32_t number = book(message->data, entry);
        if (std::exchange(next, number + 1) > number) ++ledger_.corrupt;
      }
      static_cast<void>(co_await active);
    }
    ledger_.entries.at(entry).drained = true;
    --serving;
  }

  Buffer answer(Buffer request) {
    Stamp stamp{};
    std::memcpy(&stamp, request.bytes().data(), std::min(sizeof stamp, request.size()));
    book(request, stamp.entry);
    return request;
  }

  Task<void> send_until_stopped(Worker worker, std::vector<std::string> others) {
    while (!ledger_.stop_sending) {
      const std::uint32_t entry = ledger_.used++;
      const std::string greeting = std::to_string(entry);
      auto peer = co_await worker.connect(others[random_() % others.size()], greeting);
      if (!peer) {
        static_cast<void>(co_await worker.sleep(20ms));
        continue;
      }
      const auto outcome = co_await send_some(std::move(*peer), entry);
      ledger_.entries.at(entry).told_of_failure = !outcome;
    }
  }

  std::atomic<int> serving = 0;

 private:
  std::uint32_t book(const Buffer& data, std::uint32_t entry) {
    const auto stamp = stamp_if_intact(data, entry);
    if (!stamp) {
      ++ledger_.corrupt;
      return 0;
    }
    if (!ledger_.entries.at(entry).delivered.set(stamp->number)) ++ledger_.duplicated;
    return stamp->number;
  }

  std::uint64_t any_size_in_words() {
    const std::uint64_t kind = random_() % 200;
    return random_() % (kind == 0 ? 300'000 : kind < 20 ? 12'000 : 40);
  }

  Task<Result<void>> send_some(Endpoint peer, std::uint32_t index) {
    Entry& entry = ledger_.entries.at(index);
    for (std::uint64_t left = random_() % most_messages; left > 0; --left) {
      const Bytes message = message_for({index, entry.sent++, any_size_in_words()}).freeze();
      const std::uint64_t way = random_() % 100;
      if (way < 2) {
        FERRY_CO_TRY(const Buffer reply, co_await peer.call(call_id, message));
        if (reply.text() != message.text()) ++ledger_.corrupt;
      } else if (way < 6) {
        FERRY_CO_TRY(co_await peer.send_sync(message_id, message));
      } else if (way < 50 && way % 2 == 0) {
        FERRY_CO_TRY(Buffer pooled, peer.worker().allocate_buffer(message.size()));
        std::ranges::copy(message.bytes(), pooled.bytes().begin());
        peer.send(message_id, std::move(pooled)).detach();
      } else {
        (way < 30 ? peer.am_send(message_id, message) : peer.send(message_id, message)).detach();
      }
      if (random_() % 100 > 0) continue;
      FERRY_CO_TRY(co_await peer.flush());
      entry.confirmed = entry.sent.load();
    }
    FERRY_CO_TRY(co_await std::move(peer).close());
    entry.confirmed = entry.sent.load();
    co_return {};
  }

  Ledger& ledger_;
  std::uint32_t life_;
  std::mt19937_64 random_;
};

/// Lives differ in the link that they get.
Config config_for(std::uint32_t life) {
  return Config()
      .set("secret", "only on loopback")
      .set("transports", life % 5 < 2 ? "tcp" : "shm, tcp")
      .set("encrypt", life % 5 == 0)
      .set("cross_memory_attach", life % 5 != 2)
      .set("receive_budget", life % 2 == 0 ? "1M" : "64M")
      .set("progress", life % 3 == 0 ? "adaptive" : "blocking")
      .set("heartbeat_timeout", "1s")
      .set("connect_timeout", "2s")
      .set("log_level", "off");
}

}  // namespace

void run_node(Ledger& ledger, std::uint32_t life, std::size_t index,
              const std::vector<std::string>& addresses) {
  Node node(ledger, life);
  const Context context = Context::create(config_for(life)).expect("start");
  const Worker worker = context.spawn_worker().expect("spawn a worker");
  worker.on_am(call_id, [&node](ActiveMessage call) { return node.answer(std::move(call.data)); });
  const auto serve = [&node](ConnectionRequest request) { return node.serve(std::move(request)); };
  const Listener listener = worker.listen(addresses[index], serve).wait().expect("listen");

  std::vector<std::string> others = addresses;
  std::erase(others, addresses[index]);
  const auto send = [&] { return node.send_until_stopped(worker.clone(), others); };
  std::array senders{worker.spawn(send), worker.spawn(send)};
  for (auto& sender : senders) sender.wait().expect("send");
  std::cout << "sent\n" << std::flush;
  while (!ledger.stop_serving || node.serving > 0) worker.sleep(10ms).wait().expect("sleep");
}

}  // namespace ferry::soak
