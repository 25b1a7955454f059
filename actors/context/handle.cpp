#include <algorithm>
#include <deque>

#include "actors/worker/state.hpp"
#include "core/diagnostics/foreign_waits.hpp"
#include "core/diagnostics/text.hpp"
#include "ferry/context.hpp"
#include "ferry/version.hpp"

namespace ferry {

using detail::live;

namespace {

struct DumpedWorker {
  std::shared_ptr<detail::WorkerState> state;
  std::optional<WorkerInfo> info = {};
};

// This uses `std::future` because the timeout of a Ferry future runs on its worker, which may be
// the very one that is stuck.
void take_snapshots(const std::vector<DumpedWorker*>& workers, detail::Nanoseconds patience) {
  const detail::TimePoint deadline = detail::Clock::now() + patience;
  std::vector<std::pair<DumpedWorker*, std::future<WorkerInfo>>> asked;
  for (DumpedWorker* worker : workers) {
    std::packaged_task<WorkerInfo()> describe(
        [state = worker->state] { return state->describe(); });
    asked.emplace_back(worker, describe.get_future());
    detail::Loop& loop = worker->state->loop();
    loop.enter() ? describe() : loop.post(std::move(describe));
  }
  for (auto& [worker, answer] : asked) {
    if (answer.wait_until(deadline) == std::future_status::ready) worker->info = answer.get();
  }
}

std::string worker_text(const DumpedWorker& worker) {
  if (worker.info) return to_string(*worker.info);
  std::string text =
      fmt::format("worker {:x} does not answer: user code holds its thread{}\n", worker.state->id(),
                  worker.state->is_local() ? ", or does not drive it" : "");
  for (const std::string& actor : worker.state->children().pinned_names())
    text += fmt::format("  {}\n", actor);
  return text;
}

}  // namespace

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

std::string Context::dump(Duration patience) const {
  std::deque<DumpedWorker> workers;
  std::vector<DumpedWorker*> asked;
  for (auto& worker : live(state_, "Context").workers()) {
    workers.push_back({std::move(worker)});
    asked.push_back(&workers.back());
  }
  take_snapshots(asked, patience.get());
  std::erase_if(asked, [](const DumpedWorker* worker) { return !worker->info; });
  // A snapshot asks other workers what their futures wait for. They have answered by the end of the
  // second round, so the third has it. If they must ask in turn, that takes three more.
  for (int round = 2; round <= 6; ++round) {
    const auto is_vague = [round](const DumpedWorker& worker) {
      return worker.info && detail::lacks_foreign_answers(*worker.info, round > 3);
    };
    if (std::ranges::none_of(workers, is_vague)) break;
    take_snapshots(asked, patience.get());
  }
  std::string text;
  for (const DumpedWorker& worker : workers) text += worker_text(worker);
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
