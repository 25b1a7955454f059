#pragma once

#include <array>

#include "protocol/collective/reductions.hpp"
#include "services/group/collective/pipeline.hpp"

namespace ferry::detail {

class GroupState;

/// Moves and reduces the ranges of one array.
class ArrayPipeline final : public Pipeline {
 public:
  struct Memory {
    Slice held;  ///< For `Schedule::held`.
    Slice own;   ///< The rank's own part, if the schedule copies that.
  };

  /// `reducer` is null for a collective that only moves data.
  ArrayPipeline(GroupState& group, Tag tag, Schedule schedule, Memory memory, Reducer reducer)
      : Pipeline(std::move(schedule)),
        group_(group),
        tag_(tag),
        memory_(std::move(memory)),
        reducer_(reducer) {}

 private:
  Future<void> send(const Step& step) override;
  Future<void> receive(const Step& step, std::size_t slot) override;
  void apply(const Step& step, std::size_t slot) override;

  [[nodiscard]] Slice memory_for(const Step& step) const noexcept {
    return memory_.held.part(step.range.offset - schedule_.held.offset, step.range.size);
  }
  Future<void> copy(Slice source, Slice target);
  template <class T>
  Future<void> outcome_of(Future<T, RecvError> writing, bool into_scratch = false);

  GroupState& group_;
  Tag tag_;
  Memory memory_;
  Reducer reducer_;
  /// Where a segment waits until it is reduced.
  std::array<Slice, window> scratch_;
};

}  // namespace ferry::detail
