#include "actors/worker/state.hpp"
#include "core/diagnostics/text.hpp"
#include "ferry/context.hpp"
#include "ferry/version.hpp"

namespace ferry {

using detail::live;

VersionNumbers version_numbers() noexcept {
  return {FERRY_VERSION_MAJOR, FERRY_VERSION_MINOR, FERRY_VERSION_PATCH};
}

std::string_view version() noexcept { return FERRY_VERSION_TEXT; }

int wire_version() noexcept { return detail::newest_wire_version; }

Context::~Context() {
  if (!state_) return;
  if (auto outcome = state_->shutdown(); !outcome)
    state_->log().error("{}", outcome.error().message());
}

Result<Worker> Context::spawn_worker() const { return live(state_, "Context").add_worker(false); }

Result<Worker> Context::local_worker() const { return live(state_, "Context").add_worker(true); }

Result<void> Context::shutdown() && {
  const auto state = std::move(state_);
  return live(state, "Context").shutdown();
}

Result<void> Context::checked_shutdown() {
  FERRY_TRY(live(state_, "Context").check_all_closed());
  return std::move(*this).shutdown();
}

// This uses `std::future` because the timeout of a Ferry future runs on its worker, which may be
// the very one that is stuck.
std::string Context::dump(Duration patience) const {
  const detail::TimePoint deadline = detail::Clock::now() + patience.get();
  std::vector<std::pair<std::shared_ptr<detail::WorkerState>, std::future<std::string>>> asked;
  for (const auto& worker : live(state_, "Context").workers()) {
    std::packaged_task<std::string()> describe([worker] { return to_string(worker->describe()); });
    asked.emplace_back(worker, describe.get_future());
    worker->loop().enter() ? describe() : worker->loop().post(std::move(describe));
  }
  std::string text;
  for (auto& [worker, answer] : asked) {
    text += answer.wait_until(deadline) == std::future_status::ready
                ? answer.get()
                : fmt::format("worker {:x} does not answer: user code holds its thread{}\n",
                              worker->id(), worker->is_local() ? ", or does not drive it" : "");
  }
  return "context\n" + detail::indented(text);
}

ContextInfo Context::describe() const { return live(state_, "Context").describe(); }

std::vector<Setting> Context::settings() const {
  return live(state_, "Context").settings().listing;
}

std::vector<TransportInfo> Context::transports() const {
  return live(state_, "Context").transports();
}

}  // namespace ferry
