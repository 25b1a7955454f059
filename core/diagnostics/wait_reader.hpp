#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "core/diagnostics/source_lines.hpp"
#include "ferry/detail/spawn.hpp"

namespace ferry::detail {

/// Puts into words what the operations of one executor wait for, on that executor's thread. While
/// it lives, `wait_for` goes through it.
class WaitReader : Immovable {
 public:
  explicit WaitReader(const Executor& executor);
  ~WaitReader();

  [[nodiscard]] std::string read(const OperationBase& operation);

  /// Whether `operation` is behind some wait that has been read.
  [[nodiscard]] bool has_read(const OperationBase& operation) const {
    return read_.contains(&operation);
  }

  /// The operations of other executors that are behind those waits.
  [[nodiscard]] std::vector<Ref<OperationBase>> take_foreign() {
    return std::exchange(foreign_, {});
  }

  SourceLines lines;

 private:
  std::string read_task(const SpawnedTask& task);

  const Executor& executor_;
  WaitReader* outer_;
  std::unordered_map<const OperationBase*, const SpawnedTask*> tasks_;
  std::unordered_set<const OperationBase*> read_;
  std::vector<Ref<OperationBase>> foreign_;
  int depth_ = 0;
};

/// "task", with its name if it has one.
std::string task_text(const SpawnedTask& task);

}  // namespace ferry::detail
