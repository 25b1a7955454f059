#include "services/group/collective/collective.hpp"

#include "services/group/collective/direct.hpp"
#include "services/group/deferred_call.hpp"

namespace ferry::detail {

Collective::Collective(std::shared_ptr<GroupState> group, Operand& operand) noexcept
    : group_(std::move(group)), operand_(&operand), kind_(operand.kind()) {
  operand.collective = this;
}

Collective::~Collective() {
  while (const Awaited* next = awaited_.pop_front()) delete next;
  sending_.unwatch();
  if (!sending_.send.valid()) return;
  sending_.send.cancel();
  ignore(std::move(sending_.send));
}

void Collective::begin(std::shared_ptr<GroupState> group, Operand& operand,
                       const Position& position) {
  auto* self = new Collective(std::move(group), operand);
  GroupState& state = *self->group_;
  self->number_ = state.collectives.add(*self);
  if (const Error* cause = state.collectives.failure_of(self->number_)) {
    return self->end(cause->within("the group is broken, and shrink() makes a new one"));
  }
  // The caller learns of its mistake at once. The call still counts, so that the others learn too.
  if (const auto summarized = operand.summarize(state, self->summary_); !summarized) {
    const Error error = summarized.error().within(fmt::format("rank {}", state.rank));
    self->release_operand(error);
    if (const auto kept = self->summary_.start_with_failure(state.rank, error); !kept)
      self->stop(kept.error());
  } else if (!position.message.empty()) {
    self->round_ = position.round;
    self->sent_in_round_ = position.has_sent;
    if (const auto resumed = self->summary_.start_from(position.message); !resumed)
      self->stop(resumed.error());
  } else if (state.shares_memory()) {
    self->summary_.set_shares_memory();
  }
  if (!state.collectives.admits(self->number_)) self->start_deadline();
  self->run();
}

void Collective::run() noexcept {
  CollectiveQueue& queue = group_->collectives;
  if (const Error* cause = queue.failure_of(number_)) [[unlikely]] {
    if (pipeline_) pipeline_->abort(*cause);
    if (pipeline_ && !pipeline_->advance(group_->worker->loop(), *this)) return;
    // The rank that gave up may only have waited for one that waited in turn.
    const bool adds_detail = cause->code() == Errc::timed_out && started_ && !pipeline_;
    end(adds_detail ? make_error(cause->code(), "{}; rank {} waited for {}", cause->message(),
                                 group_->rank, awaited())
                    : *cause);
  } else if (pipeline_) {
    run_pipeline();
  } else if (!stopped_ && queue.admits(number_) && merge_summaries()) {
    conclude_summaries();
  } else if (queue.is_closing() && is_needed_by_nobody()) {
    end({});
  }
}

// Its caller has stopped waiting, and it has sent its last message.
bool Collective::is_needed_by_nobody() const noexcept {
  return operand_ == nullptr && started_ && !stopped_ && !sending_.send.valid() &&
         round_ + 1 == group_->butterfly.rounds().size();
}

bool Collective::merge_summaries() {
  const auto& rounds = group_->butterfly.rounds();
  for (; round_ < rounds.size(); ++round_, sent_in_round_ = false) {
    const Butterfly::Round& round = rounds[round_];
    if (!std::exchange(sent_in_round_, true) && round.sends && !send_summary(round)) return false;
    // After the first send, so that this work is done while that message travels.
    if (!has_started()) post_receives();
    // The send must have ended too, because a local worker may not be driven after the collective.
    if (!has_sent() || stopped_) return false;
    if (!round.receives) continue;
    if (awaited_.front()->receive.valid()) return false;
    const std::unique_ptr<Awaited> next(awaited_.pop_front());
    if (const auto merged = summary_.merge(group_->rank, round, std::move(next->message));
        !merged) {
      stop(merged.error().within(fmt::format("from rank {}", round.peer)));
      return false;
    }
  }
  return true;
}

bool Collective::send_summary(const Butterfly::Round& round) {
  const auto message = summary_.message_for(group_->butterfly, round);
  if (!message) {
    stop(message.error());
    return false;
  }
  const Tag tag = summary_tag(number_);
  if (const Endpoint* connection = group_->connection_to(round.peer)) [[likely]] {
    if (!send_directly(*Access::state(*connection), tag, *message))
      sending_.send = connection->send_copy(tag, *message);
    return true;
  }
  const auto call = [tag, copy = Bytes::copy_of(*message)](
                        const Result<const Endpoint*>& connection, Executor& executor) {
    return connection ? (*connection)->send_copy(tag, copy.bytes())
                      : ready_future<void>(executor, connection.error());
  };
  sending_.send = with_member<void, Error>(*group_, round.peer, false, call);
  return true;
}

bool Collective::has_sent() {
  if (!sending_.send.valid()) return true;
  if (!sending_.send.ready()) {
    sending_.watch(operation_of(sending_.send), group_->worker->loop());
    return false;
  }
  sending_.unwatch();
  // A peer that has closed needs nothing more. If it has not done its part, a receive says so.
  const auto sent = take_result(sending_.send);
  if (!sent && sent.error().code() != Errc::peer_closed) stop(sent.error());
  return true;
}

void Collective::start_deadline() {
  if (!deadline_ && kind_ != CollectiveKind::barrier)
    deadline_ = group_->collectives.start_deadline();
}

// All of them at once, so that a lost peer is noticed while an earlier one is still awaited.
void Collective::post_receives() {
  started_ = true;
  start_deadline();
  for (const Butterfly::Round& round : std::span(group_->butterfly.rounds()).subspan(round_)) {
    if (!round.receives) continue;
    auto* next = new Awaited(*this);
    awaited_.push_back(*next);
    next->receive = receive_from(*group_, round.peer, summary_tag(number_));
    next->receive.ready() ? take(*next)
                          : next->watch(operation_of(next->receive), group_->worker->loop());
  }
}

void Collective::take(Awaited& next) {
  auto received = take_result(next.receive);
  if (!received) return stop(received.error());
  next.message = std::move(received->data);
}

void Collective::Awaited::run() noexcept {
  owner.take(*this);
  owner.run();
}

void Collective::poll() noexcept {
  Awaited* next = awaited_.front();
  if (next == nullptr || !next->receive.valid() || !operation_of(next->receive).try_finish())
    return;
  next->unwatch();
  next->run();
}

void Collective::conclude_summaries() {
  if (const auto failure = summary_.failure()) return end(*failure);
  if (operand_ == nullptr) return end({});
  if (summary_.has_data()) {
    const auto taken = operand_->take_data(*group_, summary_);
    return taken ? end({}) : stop(taken.error());
  }
  auto pipeline = operand_->make_pipeline(*group_, summary_, pipeline_tag(number_));
  if (!pipeline) return stop(pipeline.error());
  pipeline_ = std::move(*pipeline);
  run_pipeline();
}

void Collective::run_pipeline() {
  const bool ended = pipeline_->advance(group_->worker->loop(), *this);
  if (!pipeline_->outcome()) return stop(pipeline_->outcome().error());
  if (ended) end({});
}

void Collective::stop(const Error& error) {
  if (std::exchange(stopped_, true)) return;
  if (error.code() == Errc::peer_lost || error.code() == Errc::peer_closed)
    return group_->collectives.on_peer_lost(number_, error);
  group_->collectives.break_from(number_, error.within(fmt::format("at rank {}", group_->rank)));
}

void Collective::cancel(const Error& reason) noexcept {
  if (stopped_ || group_->collectives.failure_of(number_) != nullptr) return;
  cancelled_ = reason;
  if (kind_ == CollectiveKind::barrier) return release_operand(reason);
  group_->collectives.break_from(number_,
                                 reason.within(fmt::format("rank {} gave up", group_->rank)));
}

std::string Collective::subject() const {
  return fmt::format("the {}, which waits for {},", name_of(kind_), awaited());
}

std::string Collective::awaited() const {
  const auto& rounds = group_->butterfly.rounds();
  if (pipeline_) return fmt::format("rank {}", pipeline_->awaited());
  if (!started_ || round_ == rounds.size()) return "earlier collectives";
  const Butterfly::Round& round = rounds[round_];
  if (round.count <= 1) return fmt::format("rank {}", round.peer);
  if (round.covers(group_->rank))
    return fmt::format("rank {} to hear from all the others", round.peer);
  return fmt::format("rank {} to report for ranks {} to {}", round.peer, round.first,
                     round.first + round.count - 1);
}

void Collective::release_operand(const Result<void>& outcome, bool memory_is_free) noexcept {
  Operand* operand = std::exchange(operand_, nullptr);
  if (operand == nullptr) return;
  operand->collective = nullptr;
  if (outcome) return operand->finish(outcome, memory_is_free);
  if (cancelled_) return operand->finish(*cancelled_, memory_is_free);
  operand->finish(outcome.error().within(fmt::format("the {} failed", name_of(kind_))),
                  memory_is_free);
}

void Collective::end(const Result<void>& outcome) noexcept {
  const bool memory_is_free = !pipeline_ || pipeline_->memory_is_free();
  // First, so that the caller is the only owner of its memory when it gets it back.
  pipeline_.reset();
  group_->collectives.remove(*this);
  release_operand(outcome, memory_is_free);
  delete this;
}

}  // namespace ferry::detail
