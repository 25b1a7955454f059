#include "core/diagnostics/wait_list.hpp"

#include <fmt/core.h>

#include <map>
#include <tuple>

#include "core/diagnostics/foreign_waits.hpp"
#include "core/diagnostics/wait_reader.hpp"

namespace ferry::detail {
namespace {

/// Further waits at one source line are counted together, so that they hide no other line's.
constexpr std::size_t most_kinds_at_a_line = 8;
constexpr std::size_t most_kinds_of_waits = 64;

}  // namespace

std::vector<WaitInfo> waits_on(const Executor& executor, const List<ListedWait>& listed) {
  std::vector<WaitInfo> waits;
  const TimePoint now = Clock::now();
  WaitReader reader(executor);
  const auto add = [&](std::string who, const OperationBase& awaited, SourceLine line,
                       TimePoint since) {
    if (awaited.done() || reader.lines.is_own(line)) return;
    waits.push_back({std::move(who), reader.read(awaited), reader.lines.text(line), now - since});
  };
  executor.tasks().for_each([&](const Stoppable& each) {
    const SpawnedTask* task = each.as_task();
    if (task != nullptr && task->awaited() != nullptr)
      add(task_text(*task), *task->awaited(), task->line(), task->since());
  });
  listed.for_each([&](const ListedWait& wait) {
    if (!reader.has_read(*wait.operation)) add(wait.who, *wait.operation, wait.line, wait.since);
  });
  ask_executors(executor, reader.take_foreign());
  return waits;
}

std::vector<WaitInfo> summarize_waits(std::vector<WaitInfo> waits) {
  using Kind = std::tuple<std::string, std::string, std::string>;
  std::multimap<Nanoseconds, WaitInfo*, std::greater<>> by_age;
  for (WaitInfo& wait : waits) by_age.emplace(wait.age, &wait);
  std::vector<WaitInfo> summary;
  std::vector<std::size_t> counts;
  std::map<Kind, std::size_t> places;
  std::map<std::string, std::size_t> kinds_at;
  for (const auto& [age, next] : by_age) {
    WaitInfo& wait = *next;
    Kind kind(wait.who, wait.what, wait.where);
    if (!places.contains(kind) && !wait.where.empty() &&
        ++kinds_at[wait.where] > most_kinds_at_a_line) {
      wait.who = "other " + wait.who.substr(0, wait.who.find(' '));
      wait.what += ", or the like";
      kind = {wait.who, {}, wait.where};
    }
    if (!places.contains(kind) && summary.size() >= most_kinds_of_waits) {
      wait = {"other wait", "other things", {}, wait.age};
      kind = {};
    }
    const auto [place, is_new] = places.try_emplace(std::move(kind), summary.size());
    if (is_new) summary.push_back(std::move(wait));
    counts.resize(summary.size());
    ++counts[place->second];
  }
  for (std::size_t place = 0; place < summary.size(); ++place) {
    if (counts[place] > 1)
      summary[place].who = fmt::format("{} x {}", counts[place], summary[place].who);
  }
  return summary;
}

}  // namespace ferry::detail
