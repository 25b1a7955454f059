#include "transports/cuda/copier.hpp"

#include <algorithm>

#include "core/gpu/reclaimer.hpp"
#include "ferry/detail/future_errors.hpp"

namespace ferry::detail::gpu {
namespace {

constexpr std::chrono::microseconds shortest_pause{20};
constexpr std::chrono::microseconds longest_pause{1000};

}  // namespace

Copy Copier::start(CopyOrder order, Wake wake) {
  auto state = std::make_shared<Copy::State>();
  if (refusal_) {
    state->failure = refusal_;
    state->ended = true;
  } else if (!loop.closed()) {
    ++copies_started_;
    state->order = std::move(order);
    launch(*state);
  }
  return follow(std::move(state), std::move(wake));
}

Copy Copier::when_passed(Events events, Wake wake) {
  auto state = std::make_shared<Copy::State>();
  state->ended = events.empty();
  state->events = std::move(events);
  return follow(std::move(state), std::move(wake));
}

Copy Copier::follow(std::shared_ptr<Copy::State> state, Wake wake) {
  if (loop.closed()) {
    state->failure = worker_stopped_error();
    state->ended = true;
  }
  state->wake = std::move(wake);
  Copy copy;
  copy.state_ = std::move(state);
  if (copy.state_->ended) return copy;
  pending_.push_back(copy.state_);
  pause_ = {};
  loop.host_wait(*this);
  loop.activate(*this);
  return copy;
}

// Also after a failure, the runs before it are waited for.
void Copier::launch(Copy::State& copy) noexcept {
  const CopyOrder& order = copy.order;
  const auto outcome = [&]() -> Result<void> {
    FERRY_TRY(const auto way, stream_for(order.to, order.from));
    copy.context = way.first;
    Result<void> launched;
    for (auto run = order.runs.begin(); launched && run != order.runs.end(); ++run)
      launched = driver().copy(way.first, way.second, order.to.bytes.data() + run->to,
                               order.from.bytes.subspan(run->from, run->size));
    auto event = driver().record_event(way.first, way.second);
    if (!event && event.error().code() != Errc::out_of_memory)
      note_fault(copy.context, event.error());
    FERRY_TRY(copy.event, std::move(event));
    return launched;
  }();
  if (!outcome) copy.failure = outcome.error();
  copy.ended = !copy.event;
  if (copy.ended) copy.order = {};
}

void Copier::note_fault(ContextHandle context, const Error& cause) {
  if (faulty_.insert(context).second) on_device_failure_(cause);
}

// True when the copy has ended, or is a wait that was dropped.
bool Copier::advance(Copy::State& copy) noexcept {
  if (!copy.event && !copy.wake) return true;
  const auto passed = copy.event ? copy.event->passed() : have_passed(copy.events);
  if (passed && !*passed) return false;
  if (!passed) copy.failure = passed.error();
  if (!passed && copy.event) note_fault(copy.context, passed.error());
  if (passed && copy.event) faulty_.erase(copy.context);
  copy.order = {};
  return copy.ended = true;
}

std::size_t Copier::poll() noexcept {
  const std::size_t ended = std::erase_if(pending_, [this](const auto& copy) {
    if (!advance(*copy)) return false;
    if (copy->wake) copy->wake();
    return true;
  });
  if (ended > 0) pause_ = {};
  if (pending_.empty()) Poller::unlink();
  return ended;
}

bool Copier::park() noexcept {
  pause_ = std::clamp<Nanoseconds>(pause_ + pause_ / 4, shortest_pause, longest_pause);
  loop.start(*this, Clock::now() + pause_);
  return true;
}

void Copier::expire() noexcept {
  poll();
  if (!pending_.empty()) park();
}

// What the GPU has begun stays listed, for `writes_to`.
void Copier::on_executor_close() noexcept {
  stop();
  Poller::unlink();
  for (const auto& copy : pending_) {
    copy->failure = worker_stopped_error();
    copy->ended = true;
    const auto target = copy->event ? copy->order.to.bytes : std::span<std::byte>();
    if (copy->event) {
      later([event = std::move(copy->event), order = std::move(copy->order),
             on = Ref<Loop>(loop)]() mutable {
        static_cast<void>(event->await());
        on->post([last = std::move(order.hold)] {});
      });
    }
    copy->order = {Slice({}, target), {}, {}, {}};
    if (copy->wake) copy->wake();
  }
}

bool Copier::writes_to(const Slice& memory) const noexcept {
  return std::ranges::any_of(pending_, [&memory](const auto& copy) {
    return overlap(copy->order.to.bytes, memory.bytes);
  });
}

}  // namespace ferry::detail::gpu
