#include "tools/ferry/check/traffic.hpp"

#include <algorithm>
#include <bit>

#include "ferry/ferry.hpp"

namespace ferry::tools::checking {
namespace {

using namespace std::chrono_literals;
using RequestFields = std::array<std::uint8_t, sizeof(Request)>;
using Clock = std::chrono::steady_clock;

constexpr Channel channel("ferry.check");
constexpr Tag request_tag = Tag("request").in(channel);
constexpr Tag data_tag = Tag("data").in(channel);
constexpr Tag key_tag = Tag("key").in(channel);
/// Before and after the transfers: the text of a failure or of an obstacle, or none.
constexpr Tag report_tag = Tag("report").in(channel);

constexpr std::size_t payload_size = std::size_t{4} << 20;
constexpr auto timed_for = 200ms;
constexpr auto time_for_rails = 3s;
/// A server waits this long for a client's next step.
constexpr auto patience = 60s;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

Result<Buffer> allocate(const Worker& worker, const Request& request) {
  if (request.memory == Memory::host) return Buffer::allocate(payload_size);
  if (request.memory == Memory::pool) return worker.allocate_buffer(payload_size);
  FERRY_TRY(const auto gpus, gpu_names());
  const MemoryKind kind = request.memory == Memory::pinned    ? MemoryKind::pinned
                          : request.memory == Memory::managed ? MemoryKind::managed
                                                              : MemoryKind::device;
  return Buffer::allocate(payload_size, devices().at(1 + request.gpu % gpus.size()), kind);
}

Bytes pattern(std::uint64_t seed) {
  std::vector<std::uint64_t> words(payload_size / sizeof seed);
  for (std::uint64_t& word : words)
    word = seed = seed * 6364136223846793005U + 1442695040888963407U;
  return Buffer::adopt(std::move(words)).freeze();
}

Result<Buffer> filled(const Worker& worker, const Request& request, std::uint64_t seed) {
  FERRY_TRY(Buffer memory, allocate(worker, request));
  FERRY_TRY(Buffer full, worker.copy(pattern(seed), std::move(memory)).wait());
  return full;
}

Result<void> verify(const Buffer& buffer, std::uint64_t seed) {
  FERRY_TRY(const Buffer copy, buffer.copy_to(Device()));
  const Bytes expected = pattern(seed);
  const auto [wrong, ignored] = std::ranges::mismatch(copy.bytes(), expected.bytes());
  if (copy.size() == payload_size && wrong == copy.bytes().end()) return {};
  return Error(Errc::system, "the data came back wrong, from byte " +
                                 std::to_string(wrong - copy.bytes().begin()));
}

/// Why the transfers have not taken the path that was meant, as this side sees it.
Result<std::string> obstacle_at(const Endpoint& peer, const Request& request, bool is_server) {
  FERRY_TRY(const EndpointInfo info, peer.describe().wait());
  const auto reason_for = [&info](std::string_view name) {
    const auto found = std::ranges::find(info.passed_over, name, &PassedOver::name);
    return found != info.passed_over.end() ? found->reason : "";
  };
  const bool sends = !is_server || request.traffic == Traffic::messages;
  if (request.path == Path::cross_memory) return reason_for("cross-memory attach");
  if (request.path == Path::hand_over && is_server && info.counters.buffers_taken_over == 0)
    return "the peer's pool could not be mapped";
  if (request.path == Path::cuda_ipc && sends && info.gpu.ipc == 0) return info.gpu.why_staged;
  if (request.path == Path::rdma && sends && info.rdma.bytes_direct == 0) {
    if (request.memory != Memory::device) return "the payload could not be registered";
    return "the GPU's memory could not be registered, so it was staged";
  }
  if (request.path != Path::rails) return "";
  for (const RailInfo& rail : info.rails) {
    if (rail.up) continue;
    return "the rail " + rail.path +
           " is down: " + (rail.failures > 0 ? rail.last_failure : "it has not connected");
  }
  return reason_for("rails");
}

/// Receives into the request's kind of memory.
Future<Message> receive_data(const Endpoint& peer, const Request& request) {
  if (request.memory == Memory::host) return peer.recv(data_tag);
  return peer.recv(data_tag, [worker = peer.worker(), request](const Allocation& /*wanted*/) {
    return allocate(worker, request);
  });
}

/// Moves `data` to the peer and back. `back` is the memory for that, which only a get reuses.
Result<void> there_and_back(const Endpoint& peer, const Request& request,
                            const RemoteRegion* region, const Bytes& data, Buffer& back) {
  if (region != nullptr) {
    FERRY_TRY(region->put(0, data).wait());
    FERRY_TRY(back, region->get_into(0, std::move(back)).wait());
    return {};
  }
  auto receiving = receive_data(peer, request);
  FERRY_TRY(peer.send(data_tag, data).wait());
  FERRY_TRY(Message echoed, receiving.wait());
  back = std::move(echoed.data);
  return {};
}

// The sender gives a pool buffer up, and a short answer shows that it has arrived.
Result<void> hand_over(const Endpoint& peer, Buffer data) {
  FERRY_TRY(peer.send(data_tag, std::move(data)).wait());
  FERRY_TRY(peer.recv(key_tag).wait());
  return {};
}

/// Microseconds for each. No byte moves, so a rate would mean nothing.
Result<double> time_hand_overs(const Endpoint& peer, const Request& request) {
  std::size_t rounds = 0;
  const auto start = Clock::now();
  for (; rounds == 0 || Clock::now() - start < timed_for; ++rounds) {
    FERRY_TRY(Buffer data, allocate(peer.worker(), request));
    FERRY_TRY(hand_over(peer, std::move(data)));
  }
  const double time = seconds_since(start) * 1e6 / static_cast<double>(rounds);
  FERRY_TRY(Buffer checked, filled(peer.worker(), request, 1));
  FERRY_TRY(hand_over(peer, std::move(checked)));
  return time;
}

/// Bytes per second. The data is checked before the timed rounds, and other data after them.
Result<double> time_transfers(const Endpoint& peer, const Request& request,
                              const RemoteRegion* region) {
  FERRY_TRY(Buffer spare, filled(peer.worker(), request, 0));
  FERRY_TRY(Buffer contents, filled(peer.worker(), request, 1));
  Bytes data = std::move(contents).freeze();
  const auto first = Clock::now();
  for (bool waits = true; waits;) {
    FERRY_TRY(there_and_back(peer, request, region, data, spare));
    FERRY_TRY(const std::string obstacle, obstacle_at(peer, request, false));
    waits = request.path == Path::rails && obstacle.ends_with("it has not connected") &&
            Clock::now() - first < time_for_rails;
  }
  FERRY_TRY(verify(spare, 1));
  FERRY_TRY(contents, filled(peer.worker(), request, 2));
  data = std::move(contents).freeze();
  FERRY_TRY(there_and_back(peer, request, region, data, spare));
  std::size_t rounds = 0;
  const auto start = Clock::now();
  for (; rounds == 0 || Clock::now() - start < timed_for; ++rounds)
    FERRY_TRY(there_and_back(peer, request, region, data, spare));
  const double rate = static_cast<double>(2 * rounds * payload_size) / seconds_since(start);
  FERRY_TRY(verify(spare, 2));
  return rate;
}

/// A failure starts with '!'.
Result<std::string> receive_report(const Endpoint& peer) {
  FERRY_TRY(const Message report, peer.recv(report_tag).wait());
  std::string text(report.data.text().substr(0, 1000));
  if (!text.starts_with('!')) return text;
  return Error(Errc::refused, "at the peer: " + text.substr(1));
}

Result<void> echo(const Endpoint& client, const Request& request) {
  while (true) {
    FERRY_TRY(Message message, receive_data(client, request).timeout(patience).wait());
    if (message.data.empty()) return {};
    FERRY_TRY(client.send(data_tag, std::move(message.data)).timeout(patience).wait());
  }
}

Result<void> take_over(const Endpoint& client) {
  for (Buffer last;;) {
    FERRY_TRY(Message message, client.recv(data_tag).timeout(patience).wait());
    if (message.data.empty()) return verify(last, 1);
    last = std::move(message.data);
    FERRY_TRY(client.send_copy(key_tag, "").timeout(patience).wait());
  }
}

Result<std::string> serve_request(const Endpoint& client) {
  FERRY_TRY(const auto fields,
            client.recv_value<RequestFields>(request_tag).timeout(patience).wait());
  const auto request = std::bit_cast<Request>(fields);
  const Worker worker = client.worker();
  FERRY_TRY(Buffer memory, allocate(worker, request));
  FERRY_TRY(client.send_copy(report_tag, "").timeout(patience).wait());
  if (request.traffic == Traffic::messages) {
    FERRY_TRY(request.memory == Memory::pool ? take_over(client) : echo(client, request));
    return obstacle_at(client, request, true);
  }
  FERRY_TRY(const Region region, request.memory == Memory::pool
                                     ? worker.allocate_region(payload_size)
                                     : Result<Region>(worker.expose(std::move(memory))));
  FERRY_TRY(const RegionKey key, region.grant(Rights::read_write).wait());
  FERRY_TRY(client.send_value(key_tag, key).timeout(patience).wait());
  FERRY_TRY(client.recv(data_tag).timeout(patience).wait());
  return obstacle_at(client, request, true);
}

}  // namespace

Result<Measurement> time_round_trips(const Endpoint& peer) {
  const auto run = [&peer]() -> Task<Result<Measurement>> {
    std::vector<double> trips;
    for (const auto first = Clock::now();
         trips.size() < 100'000 && Clock::now() - first < timed_for;) {
      const auto start = Clock::now();
      FERRY_CO_TRY(co_await peer.flush());
      trips.push_back(seconds_since(start) * 1e6);
    }
    std::ranges::sort(trips);
    co_return Measurement{trips.at(trips.size() / 2)};
  };
  return peer.worker().block_on(run);
}

Result<Measurement> drive_transfers(const Endpoint& peer, const Request& request) {
  FERRY_TRY(peer.send_value(request_tag, std::bit_cast<RequestFields>(request)).wait());
  FERRY_TRY(receive_report(peer));
  std::optional<RemoteRegion> region;
  if (request.traffic == Traffic::puts_and_gets) {
    FERRY_TRY(const RegionKey key, peer.recv_value<RegionKey>(key_tag).wait());
    FERRY_TRY(region, peer.open(key).wait());
  }
  const bool hands_over = request.path == Path::hand_over;
  FERRY_TRY(const double figure, hands_over
                                     ? time_hand_overs(peer, request)
                                     : time_transfers(peer, request, region ? &*region : nullptr));
  FERRY_TRY(peer.send_copy(data_tag, "").wait());
  FERRY_TRY(std::string obstacle, obstacle_at(peer, request, false));
  FERRY_TRY(const std::string at_peer, receive_report(peer));
  if (request.path == Path::direct && region) obstacle = region->why_served().value_or("");
  if (obstacle.empty() && !at_peer.empty()) obstacle = "at the peer: " + at_peer;
  return Measurement{hands_over ? figure : 0, hands_over ? 0 : figure / (1 << 20), obstacle};
}

void serve_transfers(const Endpoint& client) {
  static_cast<void>(client.send_copy(welcome_tag, "").timeout(patience).wait());
  const auto outcome = serve_request(client);
  const std::string report = outcome ? *outcome : '!' + outcome.error().message();
  // If this fails, the client has gone, and there is nobody to tell.
  static_cast<void>(client.send_copy(report_tag, report).timeout(patience).wait());
}

}  // namespace ferry::tools::checking
