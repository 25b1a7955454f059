#include "ferry/detail/timer.hpp"

namespace ferry::detail {

void Timer::stop() noexcept {
  if (queue_ != nullptr) queue_->remove(*this);
}

void TimerQueue::start(Timer& timer, TimePoint when) {
  timer.stop();
  timer.queue_ = this;
  timer.when_ = when;
  // Reserve early, so that a timer which starts only now and then does not allocate on the message
  // path.
  if (heap_.capacity() == 0) heap_.reserve(16);
  heap_.push_back(&timer);
  place(timer, heap_.size() - 1);
}

std::size_t TimerQueue::expire(TimePoint now) noexcept {
  std::size_t expired = 0;
  while (!heap_.empty() && heap_.front()->when_ <= now) {
    Timer& timer = *heap_.front();
    remove(timer);
    timer.expire();
    ++expired;
  }
  return expired;
}

void TimerQueue::remove(Timer& timer) noexcept {
  Timer& last = *heap_.back();
  heap_.pop_back();
  timer.queue_ = nullptr;
  if (&last != &timer) place(last, timer.position_);
}

// Moves the hole at `position` up or down to where `timer` belongs.
void TimerQueue::place(Timer& timer, std::size_t position) noexcept {
  const auto fill_from = [&](std::size_t source) {
    heap_[position] = heap_[source];
    heap_[position]->position_ = position;
    position = source;
  };
  while (position > 0 && timer.when_ < heap_[(position - 1) / 2]->when_) {
    fill_from((position - 1) / 2);
  }
  for (std::size_t child = 2 * position + 1; child < heap_.size(); child = 2 * position + 1) {
    if (child + 1 < heap_.size() && heap_[child + 1]->when_ < heap_[child]->when_) ++child;
    if (timer.when_ <= heap_[child]->when_) break;
    fill_from(child);
  }
  heap_[position] = &timer;
  timer.position_ = position;
}

}  // namespace ferry::detail
