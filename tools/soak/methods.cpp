#include "tools/soak/methods.hpp"

#include "tools/soak/stamp.hpp"

namespace ferry::soak {
namespace {

Bytes repeated_message(std::uint32_t words) {
  return message_for({0, Flow::call_streams, 0, 0, words});
}

}  // namespace

void serve_methods(const Worker& worker, Ledger& ledger) {
  worker.serve(echo_method, [&ledger](Reader<Bytes> in, Writer<Bytes> out) -> Task<Result<void>> {
    while (const auto item = co_await in.next()) {
      const std::uint32_t entry = stamp_of(item->bytes()).value_or(Stamp{}).entry;
      book(ledger, entry, Flow::call_streams, item->bytes());
      FERRY_CO_TRY(co_await out.write(*item));
    }
    co_return in.status();
  });
  worker.serve(repeat_method, [](std::uint32_t words, Writer<Bytes> out) -> Task<Result<void>> {
    const Bytes message = repeated_message(words);
    while (true) FERRY_CO_TRY(co_await out.write(message));
  });
}

Task<Result<void>> drop_a_stream(const Endpoint& peer, std::uint32_t words, std::uint64_t items) {
  const Bytes expected = repeated_message(words);
  auto stream = peer.call(repeat_method, words);
  for (; items > 0; --items) {
    FERRY_CO_TRY(const Bytes item, co_await stream.next());
    if (item.text() != expected.text()) co_return Error(Errc::wrong_type, "an item is corrupt");
  }
  co_return {};
}

}  // namespace ferry::soak
