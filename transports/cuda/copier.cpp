#include "transports/cuda/copier.hpp"

#include <algorithm>

#include "core/gpu/reclaimer.hpp"
#include "core/memory/buffer.hpp"
#include "ferry/detail/future_errors.hpp"

namespace ferry::detail::gpu {
namespace {

constexpr std::chrono::microseconds shortest_pause{20};
constexpr std::chrono::microseconds longest_pause{1000};

/// A stream's queue has about 1,024 entries, and a launch into a full one blocks.
constexpr std::size_t most_queued = 512;
constexpr std::size_t most_single_copies = 128;
constexpr std::size_t largest_batch = 2048;
/// The driver does not say how much of the queue a batch takes, so this is a cautious guess.
constexpr std::size_t batched_per_entry = 16;

}  // namespace

Copy Copier::start(CopyOrder order, Wake wake) {
  auto state = std::make_shared<Copy::State>();
  state->ended = true;
  if (refusal_ || loop.closed()) {
    state->failure = refusal_;
  } else if (!is_on_gpu(order.to) && !is_on_gpu(order.from)) {
    // The driver would do the same, after waiting for the stream.
    for (const Run& run : order.runs)
      copy_bytes(order.to.bytes.data() + run.to, order.from.bytes.subspan(run.from, run.size));
  } else if (const auto route = route_for(order.to, order.from, order.lane); !route) {
    state->failure = route.error();
  } else {
    ++copies_started_;
    coalesce(order.runs, !overlap(order.to.bytes, order.from.bytes));
    *state = {std::move(order), *route, 0, 0, {}, {}, {}, false};
    copies_.insert(state);
    queues_[route->stream].waiting.push_back(state);
  }
  return handle_for(std::move(state), std::move(wake));
}

Copy Copier::when_passed(Events events, Wake wake) {
  auto state = std::make_shared<Copy::State>();
  state->ended = events.empty() || loop.closed();
  state->events = std::move(events);
  if (!state->ended) waits_.push_back(state);
  return handle_for(std::move(state), std::move(wake));
}

Copy Copier::handle_for(State state, Wake wake) {
  if (loop.closed()) state->failure = worker_stopped_error();
  state->wake = std::move(wake);
  Copy copy;
  copy.state_ = std::move(state);
  if (copy.state_->ended) return copy;
  pause_ = {};
  loop.host_wait(*this);
  loop.activate(*this);
  return copy;
}

void Copier::launch_next(Queue& queue) noexcept {
  Launch launch{queue.waiting.front()->route, {}, nullptr, 1};
  std::vector<CopyRange> ranges;
  const std::size_t most = launch.route.takes_batches ? largest_batch : most_single_copies;
  for (const State& copy : queue.waiting) {
    if (ranges.size() == most || copy->route != queue.waiting.front()->route) break;
    const CopyOrder& order = copy->order;
    const auto left = std::span(order.runs).subspan(copy->next_run);
    for (const Run& run : left.first(std::min(left.size(), most - ranges.size())))
      ranges.push_back({&order.to.bytes[run.to], &order.from.bytes[run.from], run.size});
  }
  if (launch.route.takes_batches && !are_independent(ranges)) {
    launch.route.takes_batches = false;
    ranges.resize(std::min(ranges.size(), most_single_copies));
  }
  launch.cost += launch.route.takes_batches ? 1 + ranges.size() / batched_per_entry : ranges.size();
  for (std::size_t left = ranges.size(); left > 0;) {
    Copy::State& copy = *launch.copies.emplace_back(queue.waiting.front());
    const std::size_t taken = std::min(left, copy.order.runs.size() - copy.next_run);
    left -= taken;
    copy.next_run += taken;
    ++copy.launches;
    if (copy.next_run == copy.order.runs.size()) queue.waiting.pop_front();
  }
  auto event = driver().copy(launch.route, ranges).and_then([&launch] {
    return driver().record_event(launch.route.context, launch.route.stream);
  });
  if (!event) {
    drain_after_failure(launch.route);
    return conclude(launch, event.error());
  }
  launch.event = std::move(*event);
  queue.cost += launch.cost;
  queue.launched.push_back(std::move(launch));
}

// No event tells when the copies are over, and their memory must be kept until then. This stream
// has only Ferry's copies, so the wait is short.
void Copier::drain_after_failure(const Route& route) noexcept {
  const auto drained = driver().finish(route);
  if (!drained && faulty_.insert(route.context).second) on_device_failure_(drained.error());
}

// False if it is still under way.
bool Copier::retire_oldest(Queue& queue) noexcept {
  const Launch& launch = queue.launched.front();
  const auto passed = launch.event->passed();
  if (passed && !*passed) return false;
  passed ? void(faulty_.erase(launch.route.context)) : drain_after_failure(launch.route);
  conclude(launch, passed ? Result<void>() : passed.error());
  queue.cost -= launch.cost;
  queue.launched.pop_front();
  return true;
}

void Copier::conclude(const Launch& launch, const Result<void>& outcome) noexcept {
  for (const State& copy : launch.copies) {
    if (!outcome && !copy->failure) copy->failure = outcome.error();
    if (--copy->launches > 0 || copy->next_run < copy->order.runs.size()) continue;
    copy->order = {};
    copy->ended = true;
    copies_.erase(copy);
    if (copy->wake) copy->wake();
  }
}

std::size_t Copier::poll() noexcept {
  std::size_t work = std::erase_if(waits_, [](const State& wait) {
    if (!wait->wake) return true;
    const auto passed = have_passed(wait->events);
    if (passed && !*passed) return false;
    if (!passed) wait->failure = passed.error();
    wait->wake();
    return wait->ended = true;
  });
  for (auto& [stream, queue] : queues_) {
    while (!queue.launched.empty() && retire_oldest(queue)) ++work;
    for (; !queue.waiting.empty() && queue.cost < most_queued; ++work) launch_next(queue);
  }
  if (work > 0) pause_ = {};
  if (pending() == 0) Poller::unlink();
  return work;
}

bool Copier::park() noexcept {
  pause_ = std::clamp<Nanoseconds>(pause_ + pause_ / 4, shortest_pause, longest_pause);
  loop.start(*this, Clock::now() + pause_);
  return true;
}

void Copier::expire() noexcept {
  poll();
  if (pending() > 0) park();
}

// What the GPU has begun stays listed, for `writes_to`.
void Copier::on_executor_close() noexcept {
  stop();
  Poller::unlink();
  for (auto& [stream, queue] : std::exchange(queues_, {})) {
    for (Launch& launch : queue.launched)
      later([event = std::move(launch.event)] { static_cast<void>(event->await()); });
  }
  for (const State& copy : copies_) {
    const auto target = copy->launches > 0 ? copy->order.to.bytes : std::span<std::byte>();
    later([order = std::move(copy->order), on = Ref<Loop>(loop)]() mutable {
      on->post([last = std::move(order.hold)] {});
    });
    copy->order = {Slice({}, target), {}, {}, {}};
  }
  waits_.insert(waits_.end(), copies_.begin(), copies_.end());
  for (const State& each : std::exchange(waits_, {})) {
    each->failure = worker_stopped_error();
    each->ended = true;
    if (each->wake) each->wake();
  }
}

bool Copier::writes_to(const Slice& memory) const noexcept {
  return std::ranges::any_of(
      copies_, [&memory](const auto& copy) { return overlap(copy->order.to.bytes, memory.bytes); });
}

}  // namespace ferry::detail::gpu
