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
    Slice own;   ///< The caller's memory. A step within the rank copies from or to it.
  };

  /// `reducer` is null for a collective that only moves data. If `is_direct`, the memory is the
  /// host's and the schedule copies no part.
  ArrayPipeline(GroupState& group, Tag tag, Schedule schedule, Memory memory, Reducer reducer,
                bool is_direct)
      : Pipeline(std::move(schedule), is_direct),
        group_(group),
        tag_(tag),
        memory_(std::move(memory)),
        reducer_(reducer) {}

 private:
  bool try_send(const Step& step) override;
  bool try_receive(const Step& step) override;
  Future<void> send(const Step& step) override;
  Future<void> receive(const Step& step, std::size_t slot) override;
  void apply(const Step& step, std::size_t slot) override;

  [[nodiscard]] std::span<std::byte> bytes_for(const Step& step) const noexcept {
    return memory_.held.bytes.subspan(step.range.offset - schedule_.held.offset, step.range.size);
  }
  [[nodiscard]] Slice memory_for(const Step& step) const noexcept {
    return {memory_.held.storage, bytes_for(step)};
  }
  Future<void> copy(Slice source, const Slice& target);
  template <class T>
  Future<void> outcome_of(Future<T, RecvError> writing, const Slice& target);

  GroupState& group_;
  Tag tag_;
  Memory memory_;
  Reducer reducer_;
  /// Where a segment waits until it is reduced.
  std::array<Slice, window> scratch_;
};

}  // namespace ferry::detail
