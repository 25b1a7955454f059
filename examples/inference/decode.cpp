// A decode process fetches a prompt's KV blocks from the prefill process, and streams its tokens.

#include <memory>

#include "methods.hpp"
#include "model.hpp"

namespace inference {
namespace {

constexpr std::size_t requests_at_once = 4;

struct Decoder {
  ferry::Worker worker;
  std::string address;
  ferry::Client prefiller;
  ferry::Semaphore slots;

  // Returning drops `keys`, which ends the call and so frees the blocks.
  [[nodiscard]] ferry::Task<ferry::Result<ferry::Buffer>> fetch_blocks(const Prompt& prompt) const {
    FERRY_CO_TRY(const ferry::Endpoint peer, co_await prefiller.endpoint());
    auto keys = peer.call(prefill, prompt);
    FERRY_CO_TRY(const ferry::RegionKey key, co_await keys.next());
    FERRY_CO_TRY(const ferry::RemoteRegion blocks, co_await peer.open(key));
    co_return co_await blocks.get(0, blocks.size());
  }

  [[nodiscard]] ferry::Task<Status> decode(Prompt prompt, ferry::Writer<Token> out) const {
    FERRY_CO_TRY(const ferry::Permit slot, co_await slots.acquire());
    FERRY_CO_TRY(const ferry::Buffer blocks, co_await fetch_blocks(prompt));
    for (Token token{prompt.first, {}, address}; token.position < prompt.end; ++token.position) {
      const auto step = [&] { return model::token_at(blocks.text(), token.position); };
      FERRY_CO_TRY(token.text, co_await ferry::spawn_blocking(worker, step));
      FERRY_CO_TRY(co_await out.write(token));
    }
    co_return {};
  }

  [[nodiscard]] ferry::Task<Status> become_idle() const {
    FERRY_CO_TRY(co_await slots.acquire(requests_at_once));
    FERRY_CO_TRY(const ferry::Endpoint peer, co_await prefiller.endpoint());
    co_return co_await peer.call(await_idle);
  }
};

}  // namespace

void serve_decode(const ferry::Worker& worker, const std::string& own,
                  const std::string& prefiller) {
  const auto self =
      std::make_shared<Decoder>(Decoder{worker.clone(), own, ferry::Client(worker, prefiller),
                                        ferry::Semaphore(worker, requests_at_once)});
  worker.serve(generate, [self](Prompt prompt, ferry::Writer<Token> out) {
    return self->decode(std::move(prompt), std::move(out));
  });
  worker.serve(await_idle, [self] { return self->become_idle(); });
}

}  // namespace inference
