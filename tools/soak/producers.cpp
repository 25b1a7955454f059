#include "tools/soak/producers.hpp"

#include <ferry/actor.hpp>
#include <random>

#include "tools/soak/collectives.hpp"
#include "tools/soak/methods.hpp"
#include "tools/soak/stamp.hpp"

namespace ferry::soak {

class Producer {
 public:
  Producer(const Connection& connection, Flow flow, std::uint64_t seed)
      : connection_(connection),
        peer_(connection.peer),
        flow_(flow),
        account_(connection.entry.of(flow)),
        stopped_(connection.entry.stopped == flow),
        random_(seed) {}

  Task<Result<void>> run() {
    switch (flow_) {
      case Flow::pinned_actor:
      case Flow::scheduled_actor: return send_to_actor();
      case Flow::calls:
      case Flow::actor_requests: return ask();
      case Flow::call_streams: return stream_calls();
      case Flow::memory: return access_memory();
      case Flow::collectives: return meet();
      default: return send();
    }
  }

 private:
  /// A stopped flow gets several times a tiny budget, in messages that each fit it.
  Bytes message(std::uint32_t number) {
    const std::uint64_t kind = random_() % 300;
    const bool may_be_huge = !stopped_ && flow_ != Flow::memory;
    const std::uint64_t most = kind == 0 && may_be_huge ? 300'000
                               : kind < 30 || stopped_  ? 12'000
                                                        : 40;
    return message_for(
        {connection_.index, flow_, 0, static_cast<std::uint16_t>(number), random_() % most});
  }

  /// Now and then lets the other flows have a turn, so that they interleave.
  Task<void> take_turns() {
    if (random_() % 8 == 0) static_cast<void>(co_await connection_.worker.sleep(brief));
  }

  Task<Result<void>> send() {
    const Tag tag = tag_of(flow_);
    while (account_.sent < account_.planned && peer_.is_open()) {
      const Bytes data = message(account_.sent++);
      const std::uint64_t way = random_() % 100;
      if (flow_ == Flow::stream) {
        peer_.stream().write(data).detach();
      } else if (flow_ == Flow::active_messages) {
        peer_.am_send(message_id, data).detach();
      } else if (way < 4 && !stopped_) {
        FERRY_CO_TRY(co_await peer_.send_sync(tag, data));
      } else if (way < 30) {
        FERRY_CO_TRY(Buffer pooled, connection_.worker.allocate_buffer(data.size()));
        std::ranges::copy(data.bytes(), pooled.bytes().begin());
        peer_.send(tag, std::move(pooled)).detach();
      } else {
        peer_.send(tag, data).detach();
      }
      co_await take_turns();
    }
    co_return {};
  }

  Task<Result<void>> send_to_actor() {
    const std::string name = actor_name(connection_.index, flow_);
    FERRY_CO_TRY(const caf::actor actor, co_await lookup(peer_, name));
    while (account_.sent < account_.planned && peer_.is_open()) {
      caf::anon_send(actor, message(account_.sent++));
      co_await take_turns();
    }
    co_return {};
  }

  /// A few at a time. They count as sent once they are answered: one that fails may never have
  /// left.
  Task<Result<void>> ask() {
    caf::actor actor;
    if (flow_ == Flow::actor_requests) {
      const std::string name = actor_name(connection_.index, flow_);
      FERRY_CO_TRY(actor, co_await lookup(peer_, name));
    }
    while (account_.sent < account_.planned) {
      std::vector<std::pair<Bytes, Future<Bytes>>> asked;
      const std::uint64_t end =
          std::min<std::uint64_t>(account_.planned, account_.sent + 1 + random_() % 24);
      for (std::uint32_t number = account_.sent; number < end; ++number) {
        const Bytes data = message(number);
        asked.emplace_back(data,
                           actor ? request<Bytes>(connection_.worker, actor, data) : call(data));
      }
      for (auto& each : asked) {
        FERRY_CO_TRY(const Bytes answer, co_await std::move(each.second));
        expect(answer.text() == each.first.text());
        ++account_.sent;
      }
    }
    co_return {};
  }

  /// Each call echoes a few messages, and a stream that is dropped goes between two calls.
  Task<Result<void>> stream_calls() {
    while (account_.sent < account_.planned) {
      auto both = peer_.call(echo_method);
      std::vector<Bytes> written;
      const std::uint64_t end =
          std::min<std::uint64_t>(account_.planned, account_.sent + 1 + random_() % 48);
      for (std::uint32_t number = account_.sent; number < end; ++number)
        both.requests.write(written.emplace_back(message(number))).detach();
      both.requests.finish();
      for (const Bytes& data : written) {
        FERRY_CO_TRY(const Bytes echo, co_await both.replies.next());
        expect(echo.text() == data.text());
        ++account_.sent;
      }
      const auto beyond = co_await both.replies.next();
      expect(!beyond);
      FERRY_CO_TRY(both.replies.status());
      const auto words = static_cast<std::uint32_t>(100 + random_() % 20'000);
      FERRY_CO_TRY(co_await drop_a_stream(peer_, words, random_() % 4));
    }
    co_return {};
  }

  [[nodiscard]] Future<Bytes> call(const Bytes& data) const {
    return peer_.call(call_id, data).then([](Result<Buffer> reply) -> Result<Bytes> {
      FERRY_TRY(Buffer answer, std::move(reply));
      return std::move(answer).freeze();
    });
  }

  Task<Result<void>> put_in_two_entries(const RemoteRegion& remote, Bytes data) const {
    const Region local = connection_.worker.expose(Buffer::copy_of(data.text()));
    const std::size_t half = data.size() / 2;
    const Transfer first{0, region_data_offset, half};
    const Transfer second{half, region_data_offset + half, data.size() - half};
    const std::array entries{BatchEntry{&remote, &local, std::span(&first, 1)},
                             BatchEntry{&remote, &local, std::span(&second, 1)}};
    co_return co_await put_batch(entries);
  }

  /// Reads back what it has written, and counts each message with an atomic that nobody awaits.
  Task<Result<void>> access_memory() {
    FERRY_CO_TRY(RemoteRegion region, co_await peer_.open(connection_.entry.key));
    while (account_.sent < account_.planned) {
      if (account_.sent % 4 == 3) {
        FERRY_CO_TRY(region, co_await peer_.open(connection_.entry.key));
      }
      const Bytes data = message(account_.sent);
      if (account_.sent % 3 == 0) {
        FERRY_CO_TRY(co_await put_in_two_entries(region, data));
      } else {
        FERRY_CO_TRY(co_await region.put(region_data_offset, data));
      }
      FERRY_CO_TRY(const Buffer stored, co_await region.get(region_data_offset, data.size()));
      expect(stored.text() == data.text());
      region.atomic<std::uint64_t>(std::size_t{8} * account_.sent++, AtomicOp::add, 1).detach();
      co_await take_turns();
    }
    co_return {};
  }

  Task<Result<void>> meet() {
    while (connection_.group && account_.sent < account_.planned) {
      FERRY_CO_TRY(co_await run_collective(connection_, *connection_.group, account_.sent));
      expect(account_.delivered.has(account_.sent++));
    }
    co_return {};
  }

  void expect(bool as_it_should_be) const {
    if (!as_it_should_be)
      connection_.ledger.report(Fault::corrupt, connection_.index,
                                flow_names.at(static_cast<std::size_t>(flow_)));
  }

  static constexpr std::chrono::microseconds brief{100};

  const Connection& connection_;
  const Endpoint& peer_;
  Flow flow_;
  Account& account_;
  bool stopped_;
  std::mt19937_64 random_;
};

Task<Result<void>> produce(const Connection& connection, Flow flow, std::uint64_t seed) {
  Producer producer(connection, flow, seed);
  co_return co_await producer.run();
}

}  // namespace ferry::soak
