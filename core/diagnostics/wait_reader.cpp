#include "core/diagnostics/wait_reader.hpp"

#include <fmt/core.h>

#include "core/diagnostics/foreign_waits.hpp"
#include "core/diagnostics/text.hpp"
#include "ferry/detail/join.hpp"

namespace ferry::detail {
namespace {

/// Futures can be chained to any depth, and the stack cannot.
constexpr int deepest_wait_read = 32;

constinit thread_local WaitReader* current_reader = nullptr;

}  // namespace

WaitReader::WaitReader(const Executor& executor)
    : executor_(executor), outer_(std::exchange(current_reader, this)) {
  executor.tasks().for_each([this](const Stoppable& each) {
    if (const SpawnedTask* task = each.as_task()) tasks_.emplace(&task->operation(), task);
  });
}

WaitReader::~WaitReader() { current_reader = outer_; }

std::string WaitReader::read(const OperationBase& operation) {
  if (operation.done()) return "its turn to run";
  if (&operation.executor() != &executor_) {
    foreign_.emplace_back(const_cast<OperationBase&>(operation));
    return foreign_answer(operation).value_or(std::string(unknown_foreign_wait));
  }
  if (depth_ == deepest_wait_read) return "a long chain of futures";
  read_.insert(&operation);
  const auto task = tasks_.find(&operation);
  ++depth_;
  std::string what = task != tasks_.end() ? read_task(*task->second) : operation.waits_for();
  --depth_;
  // Operations name themselves in this way for their errors.
  constexpr std::string_view noun = "the wait for ";
  if (what.starts_with(noun)) what.erase(0, noun.size());
  if (task != tasks_.end() || operation.name().empty()) return what;
  return fmt::format("{} ({})", in_quotes(operation.name()), what);
}

// A task of Ferry's own is only a way to carry a call out. Its name says what the call waits for.
std::string WaitReader::read_task(const SpawnedTask& task) {
  const std::string_view name = task.operation().name();
  if (task.awaited() == nullptr || !lines.is_own(task.line()))
    return name.empty() ? "a task" : task_text(task);
  return name.empty() ? read(*task.awaited()) : printable(name);
}

std::string task_text(const SpawnedTask& task) {
  const std::string_view name = task.operation().name();
  return name.empty() ? "task" : "task " + in_quotes(name);
}

std::string wait_for(const OperationBase& operation, const Executor& asker) {
  return current_reader != nullptr ? current_reader->read(operation)
                                   : WaitReader(asker).read(operation);
}

std::string wait_for_several(const std::vector<OperationBase*>& operations, std::size_t needed,
                             const Executor& asker) {
  constexpr std::size_t most_named = 3;
  constexpr std::size_t long_enough = 300;
  std::size_t pending = 0;
  std::vector<std::string> named;
  for (const OperationBase* operation : operations) {
    if (operation->done()) continue;
    ++pending;
    if (named.size() < most_named && (named.empty() || named.back().size() < long_enough))
      named.push_back(wait_for(*operation, asker));
  }
  if (pending == 0) return "its turn to run";
  if (pending == 1) return named.front();
  if (pending > named.size()) named.emplace_back("...");
  return fmt::format("{} of {} futures ({})", needed < pending ? "any" : "all", pending,
                     joined(named, "; "));
}

}  // namespace ferry::detail
