// The part of an initiator that ends an access before its peer has answered.

#include <algorithm>
#include <vector>

#include "protocol/rma/initiator.hpp"

namespace ferry::detail {

/// Takes the place of an access that was ended after some of it had been sent. It sends the last
/// frame if that is missing, takes the answer, and holds back fences and flushes meanwhile.
class Initiator::StandIn final : public RemoteAccess {
 public:
  explicit StandIn(const RemoteAccess& original) : RemoteAccess(original.verb_, *original.window_) {
    slot_only_.slot = original.window_->slot;
    window_ = &slot_only_;
    if (verb_ != Verb::put && !original.denial_) {
      const auto asked = original.ranges_.first(original.issued_.range);
      const auto unanswered = asked.subspan(original.answered_.range);
      unanswered_.assign(unanswered.begin(), unanswered.end());
    }
    ranges_ = unanswered_;
    issued_.range = unanswered_.size();
    answered_.offset = original.answered_.offset;
    serial_ = original.serial_;
    stage_ = original.stage_;
    denial_ = original.denial_;
    answer_began_ = original.answer_began_;
    given_up_ = true;
  }

 private:
  void finish(const Result<void>& /*outcome*/) noexcept override { delete this; }

  Window slot_only_;
  std::vector<Transfer> unanswered_;
};

void Initiator::cancel(RemoteAccess& access, const Error& reason) noexcept {
  const bool had_no_effect =
      access.stage_ == RemoteAccess::Stage::queued
          ? !access.only_signal_left_
          : access.stage_ == RemoteAccess::Stage::sent && !access.writes() && !access.answer_began_;
  if (had_no_effect) static_cast<void>(interrupt(access, reason));
}

bool Initiator::interrupt(RemoteAccess& access, const Error& reason) noexcept {
  Window& window = *access.window_;
  switch (access.stage_) {
    case RemoteAccess::Stage::queued: break;
    case RemoteAccess::Stage::copying:
      if (access.gpu_) return false;
      break;
    case RemoteAccess::Stage::native:
      if (wire_.link().one_sided()->completed() < access.native_up_to_) return false;
      --window.native_accesses;
      break;
    case RemoteAccess::Stage::sending:
    case RemoteAccess::Stage::sent:
      if (!leave_stand_in(access)) return false;
      break;
  }
  finish(access, reason);
  // A revocation may have been waiting for this access.
  if (window.revoked) on_revoked(window.slot);
  host_.request_turn();
  return true;
}

bool Initiator::leave_stand_in(RemoteAccess& access) noexcept {
  if (access.gpu_ && access.verb_ == RemoteAccess::Verb::get && access.answer_began_) return false;
  if (&access == answered_next() && !arriving_.empty()) {
    std::byte* elsewhere = scratch_.room_for(arriving_.size());
    if (elsewhere == nullptr) return false;
    wire_.link().move_landing_place(std::exchange(arriving_, {}), elsewhere);
  }
  List<RemoteAccess>::insert_before(access, *new StandIn(access));
  return true;
}

std::uint64_t Initiator::progress_of(const RemoteAccess& access) const noexcept {
  if (access.stage_ == RemoteAccess::Stage::native)
    return access.steps() + std::min(wire_.link().one_sided()->completed(), access.native_up_to_);
  const bool loads = access.gpu_ && access.gpu_->loaded_up_to > 0;
  return access.steps() +
         (loads ? std::min(host_.gpu().loader().landed(), access.gpu_->loaded_up_to) : 0);
}

}  // namespace ferry::detail
