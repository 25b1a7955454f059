#include "tools/bench/plain_loops.hpp"

#include <array>
#include <chrono>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "tools/bench/typed_loops.hpp"

namespace ferry::bench {
namespace {

constexpr Tag echo_tag = 1;
constexpr Tag stream_tag = 2;
constexpr Tag stream_end_tag = 3;
constexpr Tag bulk_tag = 4;
constexpr Tag call_id = 5;
constexpr std::string_view eight_bytes = "8 bytes.";

/// Each message starts with the number of those that follow it.
Task<void> send_stream(const Endpoint& peer, std::size_t size, std::uint64_t count) {
  std::vector<std::uint64_t> words(size / sizeof(std::uint64_t));
  while (count > 0) {
    words.front() = --count;
    (co_await peer.send_values(stream_tag, words)).expect("send");
  }
  (co_await peer.recv(stream_end_tag)).expect("learn that the stream has arrived");
}

Task<void> receive_streams(Endpoint peer) {
  std::uint64_t awaited = 0;
  while (auto message = co_await peer.recv(stream_tag)) {
    std::uint64_t following = 0;
    std::memcpy(&following, message->data.bytes().data(), sizeof following);
    if (awaited != 0 && following != awaited - 1) {
      std::move(peer).abort();
      break;
    }
    awaited = following;
    if (awaited == 0) (co_await peer.send_copy(stream_end_tag, "")).expect("end the stream");
  }
}

Task<void> send_echoes(const Endpoint& peer, std::uint64_t count) {
  for (; count > 0; --count) {
    (co_await peer.send(echo_tag, Buffer::copy_of(eight_bytes))).expect("send");
    (co_await peer.recv(echo_tag)).expect("receive the echo");
  }
}

Task<void> answer_echoes(Endpoint peer) {
  while (auto message = co_await peer.recv(echo_tag)) {
    const auto sent = co_await peer.send(echo_tag, std::move(message->data));
    if (!sent) break;
  }
}

Task<void> call_one_by_one(const Endpoint& peer, std::uint64_t count) {
  for (; count > 0; --count)
    (co_await peer.call(call_id, Bytes::copy_of(eight_bytes))).expect("call");
}

Task<void> call_in_window(const Endpoint& peer, std::uint64_t count) {
  std::array<Future<Buffer>, calls_in_flight> window;
  for (std::uint64_t index = 0; index < count + window.size(); ++index) {
    Future<Buffer>& reply = window[index % window.size()];
    if (reply.valid()) (co_await reply).expect("call");
    if (index < count) reply = peer.call(call_id, Bytes::copy_of(eight_bytes));
  }
}

Task<void> receive_bulk(Endpoint peer) {
  while (auto message = co_await peer.recv(bulk_tag)) {
  }
}

}  // namespace

void answer_plain_loops(const Endpoint& peer) {
  const Worker worker = peer.worker();
  worker.on_am(call_id, [](ActiveMessage request) { return std::move(request.data); });
  answer_typed_loops(worker);
  for (const auto task : {answer_echoes, receive_streams, receive_bulk})
    worker.spawn(task, peer.clone()).detach();
}

Task<void> plain_loop(const Endpoint& peer, Loop loop, std::size_t size, std::uint64_t count) {
  if (loop >= Loop::items) return typed_loop(peer, loop, count);
  if (loop == Loop::stream) return send_stream(peer, size, count);
  if (loop == Loop::echo) return send_echoes(peer, count);
  return loop == Loop::one_call ? call_one_by_one(peer, count) : call_in_window(peer, count);
}

void echo_by_waiting(const Endpoint& peer) {
  peer.send(echo_tag, Buffer::copy_of(eight_bytes)).wait().expect("send");
  peer.recv(echo_tag).timeout(std::chrono::seconds(30)).wait().expect("receive the echo");
}

Task<void> send_bulk(const Endpoint& peer) {
  const Bytes payload = Buffer::adopt(std::string(16 << 20, 'b')).freeze();
  while (auto sent = co_await peer.send(bulk_tag, payload)) {
  }
}

}  // namespace ferry::bench
