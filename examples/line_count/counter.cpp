#include <unistd.h>

#include <algorithm>

#include "job.hpp"

namespace line_count {
namespace {

ferry::Task<ferry::Result<void>> answer_chunks(ferry::Endpoint coordinator) {
  FERRY_CO_TRY(co_await coordinator.send_value(greeting, ::getpid()));
  while (true) {
    const auto chunk = co_await coordinator.recv(ferry::any_tag);
    if (!chunk && chunk.error().code() == ferry::Errc::peer_closed) co_return {};
    if (!chunk) co_return chunk.error();
    const auto lines = std::ranges::count(chunk->data.text(), '\n');
    const Count count{static_cast<std::uint64_t>(lines), chunk->data.size()};
    FERRY_CO_TRY(co_await coordinator.send_value(chunk->tag, count));
  }
}

}  // namespace

ferry::Result<void> count_for(const std::string& coordinator_address) {
  FERRY_TRY(const auto context,
            ferry::Context::create(ferry::Config().set("progress", "blocking")));
  FERRY_TRY(const auto worker, context.local_worker());
  FERRY_TRY(auto coordinator, worker.connect(coordinator_address).wait());
  return worker.block_on(answer_chunks, std::move(coordinator));
}

}  // namespace line_count
