#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ferry/description.hpp"
#include "ferry/detail/operation.hpp"

// A task may await an operation of another executor, whose thread alone may look at it. So a
// snapshot asks that executor, and later snapshots find its answer.

namespace ferry::detail {

/// Stands for an operation of another executor until that has answered.
inline constexpr std::string_view unknown_foreign_wait = "a future of another worker";

/// Any thread. What its executor last said that the operation waits for.
std::optional<std::string> foreign_answer(const OperationBase& operation);

/// Any thread. Asks each operation's executor, unless that still owes `asker` an answer.
void ask_executors(const Executor& asker, std::vector<Ref<OperationBase>> operations);

/// Whether a later snapshot may say more than this one. An answer is kept from an earlier question,
/// and may be out of date.
bool lacks_foreign_answers(const WorkerInfo& info, bool kept_answers_count);

}  // namespace ferry::detail
