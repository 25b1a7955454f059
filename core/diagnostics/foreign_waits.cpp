#include "core/diagnostics/foreign_waits.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "core/diagnostics/wait_reader.hpp"
#include "core/os/process_wide.hpp"

namespace ferry::detail {
namespace {

constexpr const char* foreign_suffix = " (on another worker)";

struct ForeignAnswers {
  using Question = std::pair<const Executor*, const Executor*>;  ///< From which, and to which.

  std::unordered_map<const OperationBase*, std::string> texts;
  std::set<Question> open_questions;
};
using AllAnswers = ProcessWide<ForeignAnswers>;

/// Removes an operation's answer when the operation is done.
class AnswerRemover final : public OperationBase::Extension {
 public:
  explicit AnswerRemover(const OperationBase& operation) noexcept : operation_(&operation) {}
  ~AnswerRemover() override {
    AllAnswers::with([this](ForeignAnswers& all) { all.texts.erase(operation_); });
  }

 private:
  const OperationBase* operation_;
};

void answer_for(const Executor& home, const std::vector<Ref<OperationBase>>& operations) {
  WaitReader reader(home);
  for (const Ref<OperationBase>& operation : operations) {
    if (operation->done()) continue;
    std::string text = wait_for(*operation, home) + (home.closed() ? "" : foreign_suffix);
    const bool is_new = AllAnswers::with([&](ForeignAnswers& all) {
      return all.texts.insert_or_assign(operation.get(), std::move(text)).second;
    });
    if (is_new) operation->add_extension(std::make_unique<AnswerRemover>(*operation));
  }
  ask_executors(home, reader.take_foreign());
}

}  // namespace

std::optional<std::string> foreign_answer(const OperationBase& operation) {
  return AllAnswers::with([&operation](const ForeignAnswers& all) {
    const auto found = all.texts.find(&operation);
    return found != all.texts.end() ? std::optional(found->second) : std::nullopt;
  });
}

void ask_executors(const Executor& asker, std::vector<Ref<OperationBase>> operations) {
  std::map<Executor*, std::vector<Ref<OperationBase>>> by_executor;
  for (Ref<OperationBase>& operation : operations) {
    Executor* home = &operation->executor();
    by_executor[home].push_back(std::move(operation));
  }
  for (auto& [executor, its_operations] : by_executor) {
    const Ref<Executor> home(*executor);
    const ForeignAnswers::Question question{&asker, executor};
    const auto open = [&](ForeignAnswers& all) { return all.open_questions.insert(question); };
    if (!AllAnswers::with(open).second) continue;
    home->post([&its_home = *home, question, asked = std::move(its_operations)]() mutable {
      answer_for(its_home, asked);
      AllAnswers::with([&](ForeignAnswers& all) { all.open_questions.erase(question); });
      // These may be the last references, and freeing an operation can run user code.
      its_home.defer([dropped = std::move(asked)] {});
    });
  }
}

bool lacks_foreign_answers(const WorkerInfo& info, bool kept_answers_count) {
  return std::ranges::any_of(info.waits, [=](const WaitInfo& wait) {
    return wait.what.find(unknown_foreign_wait) != std::string::npos ||
           (!kept_answers_count && wait.what.find(foreign_suffix) != std::string::npos);
  });
}

}  // namespace ferry::detail
