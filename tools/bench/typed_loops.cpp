#include "tools/bench/typed_loops.hpp"

#include <array>

namespace ferry::bench {
namespace {

struct Sample {
  std::uint32_t number = 0;
  float value = 0;
};

constexpr Method<Sample, Sample> echo_sample("echo");
constexpr Method<StreamOf<Sample>, std::uint64_t> count_samples("count");
constexpr Method<StreamOf<Sample>, StreamOf<Sample>> echo_samples("echo all");

Task<void> call_method_one_by_one(const Endpoint& peer, std::uint64_t count) {
  for (Sample sample; sample.number < count; ++sample.number)
    (co_await peer.call(echo_sample, sample)).expect("call");
}

Task<void> call_method_in_window(const Endpoint& peer, std::uint64_t count) {
  std::array<Future<Sample>, calls_in_flight> window;
  for (Sample sample; sample.number < count + window.size(); ++sample.number) {
    Future<Sample>& reply = window[sample.number % window.size()];
    if (reply.valid()) (co_await reply).expect("call");
    if (sample.number < count) reply = peer.call(echo_sample, sample);
  }
}

Task<void> write_items(const Endpoint& peer, std::uint64_t count) {
  auto call = peer.call(count_samples);
  for (Sample sample; sample.number < count; ++sample.number)
    (co_await call.requests.write(sample)).expect("write");
  call.requests.finish();
  (co_await call.reply).expect("learn that the stream has arrived");
}

Task<Result<std::uint64_t>> count_items(Reader<Sample> in) {
  std::uint64_t count = 0;
  while (auto sample = co_await in.next()) {
    if (sample->number != count++) co_return Error(Errc::invalid_argument, "an item is missing");
  }
  FERRY_CO_TRY(in.status());
  co_return count;
}

Task<void> write_and_read_items(const Endpoint& peer, std::uint64_t count) {
  auto call = peer.call(echo_samples);
  for (Sample sample; sample.number < count; ++sample.number) {
    (co_await call.requests.write(sample)).expect("write");
    (co_await call.replies.next()).expect("read the echo");
  }
}

Task<Result<void>> echo_items(Reader<Sample> in, Writer<Sample> out) {
  while (auto sample = co_await in.next()) FERRY_CO_TRY(co_await out.write(*sample));
  co_return in.status();
}

}  // namespace

void answer_typed_loops(const Worker& worker) {
  worker.serve(echo_sample, [](Sample sample) { return sample; });
  worker.serve(count_samples, count_items);
  worker.serve(echo_samples, echo_items);
}

Task<void> typed_loop(const Endpoint& peer, Loop loop, std::uint64_t count) {
  if (loop == Loop::items) return write_items(peer, count);
  if (loop == Loop::item_echo) return write_and_read_items(peer, count);
  return loop == Loop::one_typed_call ? call_method_one_by_one(peer, count)
                                      : call_method_in_window(peer, count);
}

}  // namespace ferry::bench
