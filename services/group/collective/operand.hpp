#pragma once

#include <memory>

#include "protocol/collective/summary.hpp"
#include "services/group/collective/pipeline.hpp"

namespace ferry::detail {

class Collective;
class GroupState;

/// The caller's side of a collective: its arguments, its memory and its future. Calls are for the
/// worker's thread.
class Operand {
 public:
  [[nodiscard]] virtual CollectiveKind kind() const noexcept = 0;

  /// Checks the arguments, and starts `summary` with them.
  virtual Result<void> summarize(const GroupState& group, Summary& summary) = 0;

  /// Takes the result from the final summary, which has data.
  virtual Result<void> take_data(const GroupState& group, const Summary& summary) = 0;

  /// For a final summary without data: what moves it, in messages under `tag`.
  virtual Result<std::unique_ptr<Pipeline>> make_pipeline(GroupState& group, const Summary& summary,
                                                          Tag tag) = 0;

  /// Completes the future, and is the last call. A failure gives the caller's memory back if
  /// `memory_is_free`.
  virtual void finish(const Result<void>& outcome, bool memory_is_free) noexcept = 0;

  /// Set while the collective runs.
  Collective* collective = nullptr;

 protected:
  ~Operand() = default;
};

}  // namespace ferry::detail
