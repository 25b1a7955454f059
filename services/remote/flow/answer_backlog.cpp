#include "services/remote/flow/answer_backlog.hpp"

namespace ferry::detail {
namespace {

constexpr std::uint64_t requests_before_first_answer = 16;
constexpr std::uint64_t most_requests = 256;
constexpr std::size_t a_few = 16;
constexpr std::chrono::milliseconds longest_pause_in_answers{20};
constexpr unsigned most_doublings = 32;

}  // namespace

void AnswerBacklog::on_answer(std::uint64_t cost) noexcept {
  ++answered_;
  if (cost > largest_) largest_ = cost;
}

void AnswerBacklog::add(Actor requester, Actor answerer, std::uint64_t cost) {
  const std::lock_guard lock(mutex_);
  Waiting& waiting = waiting_[requester];
  waiting.cost += cost;
  waiting.answerers.insert(answerer);
  total_ += cost;
  of_node_ += cost;
}

void AnswerBacklog::remove(Actor requester, Actor answerer, std::uint64_t cost) {
  const std::lock_guard lock(mutex_);
  Waiting& waiting = waiting_[requester];
  waiting.cost -= cost;
  waiting.answerers.extract(answerer);
  if (waiting.answerers.empty()) waiting_.erase(requester);
  total_ -= cost;
  of_node_ -= cost;
}

bool AnswerBacklog::has_any_for(Actor requester) const {
  const std::lock_guard lock(mutex_);
  return waiting_.contains(requester);
}

bool AnswerBacklog::is_full_for(Actor requester, Actor target) const {
  const bool full = total_ >= limit_ || node_is_full();
  if (!full && total_ <= limit_ / 4) [[likely]]
    return false;
  const std::lock_guard lock(mutex_);
  if (full && waiting_.size() >= a_few) return true;
  const auto found = waiting_.find(requester);
  if (found == waiting_.end()) return false;
  const Waiting& waiting = found->second;
  return (full || waiting.cost > limit_ / 4) &&
         (waiting.answerers.size() >= a_few || waiting.answerers.contains(target));
}

std::uint64_t AnswerBacklog::requests_allowed() const noexcept {
  if (node_is_full()) return 1;
  const std::uint64_t largest = largest_;
  if (largest == 0) return requests_before_first_answer;
  if (largest <= limit_ / 2 / most_requests) [[likely]]
    return most_requests;
  return std::max<std::uint64_t>(limit_ / 2 / largest, 1);
}

bool AnswerBacklog::expects_too_many() const noexcept {
  const std::uint64_t allowed = requests_allowed();
  const std::uint64_t answered = answered_;
  return allowed < most_requests &&
         due_ >= answered + (allowed << (answered == answered_before_pause_ ? doublings_ : 0));
}

void AnswerBacklog::on_request_kept_back(TimePoint now) noexcept {
  if (const std::uint64_t answered = answered_; answered != answered_before_pause_) {
    answered_before_pause_ = answered;
    doublings_ = 0;
    pause_began_ = now;
  } else if (!pause_began_) {
    pause_began_ = now;
  } else if (now - *pause_began_ >= longest_pause_in_answers) {
    due_ = answered;
    doublings_ = std::min(doublings_ + 1, most_doublings);
    pause_began_.reset();
  }
}

}  // namespace ferry::detail
