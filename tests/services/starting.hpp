#pragma once

#include <algorithm>
#include <iostream>

#include "tests/support/pair.hpp"

// The ranks that the tests of starting a job run.

namespace ferry::testing::starting {

using Words = std::vector<std::string>;

inline Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline std::string variable_or(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

/// Prints the error if it fails.
inline Result<Group> join_or_report(const Node& node) {
  const std::chrono::milliseconds timeout(std::stoi(variable_or("TEST_JOIN_MS", "60000")));
  auto group = Group::join(node.worker, {.timeout = timeout}).wait();
  if (!group) std::cout << to_string(group.error()) + '\n' << std::flush;
  return group;
}

inline void print_success(const Group& group) {
  std::cout << "joined as rank " + std::to_string(group.rank()) + " of " +
                   std::to_string(group.size()) + '\n'
            << std::flush;
}

inline void only_join(const Words& /*arguments*/) {
  const Node node;
  if (const auto group = join_or_report(node)) print_success(*group);
}

/// Joins, and checks that every rank, itself included, is reached and has the same TEST_JOB.
inline void join_and_talk(const Words& /*arguments*/) {
  const Node node;
  auto group = join_or_report(node);
  if (!group) return;
  const std::string job = variable_or("TEST_JOB", "");
  for (int rank = 0; rank < group->size(); ++rank) group->send_copy(rank, "job", job).detach();
  for (int rank = 0; rank < group->size(); ++rank)
    CHECK(text_of(ok(group->recv(rank, "job"))) == job);
  ok(group->barrier());
  print_success(*group);
  ok(std::move(*group).close());
}

/// A process that joins a group, with its log. Where `variables` repeat a name, the first counts.
class Rank {
 public:
  /// `prefix` is a command that runs it elsewhere.
  Rank(int rank, const Words& variables, const Words& prefix = {}, Routine routine = join_and_talk)
      : process_(prefix + command_for(routine),
                 {without_repeats(variables +
                                  Words{"RANK=" + std::to_string(rank), "FERRY_LOG_LEVEL=info"}),
                  true}) {}

  /// Returns once the process has printed a line with `part` in it.
  void await(const std::string& part, const char* file = __builtin_FILE(),
             int line = __builtin_LINE()) {
    while (const auto next = process_.read_line()) {
      output_ += *next + '\n';
      if (next->find(part) != std::string::npos) return;
    }
    fail_test('"' + output_ + "\" ended without \"" + part + '"', file, line);
  }

  /// All that it prints.
  const std::string& output() { return output_ += process_.read_rest(); }

  void check_joins(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    check_mentions(output(), "joined as rank", file, line);
  }

  Process& process() noexcept { return process_; }

 private:
  static Words without_repeats(const Words& variables) {
    Words kept;
    for (const std::string& variable : variables) {
      const auto is_same = [name = variable.substr(0, variable.find('=') + 1)](const auto& other) {
        return other.starts_with(name);
      };
      if (std::ranges::none_of(kept, is_same)) kept.push_back(variable);
    }
    return kept;
  }

  Process process_;
  std::string output_;
};

inline void run_script(const std::string& script, const Words& prefix = {}) {
  const Outcome outcome = run(prefix + Words{"sh", "-ec", script});
  if (outcome.status != 0) fail_test(script + ": " + outcome.output, __FILE__, __LINE__);
}

/// Gives a process in a new mount namespace a private /run, and only /run/hosts to look names up
/// in.
inline constexpr const char* private_names =
    "mount -t tmpfs test /run; echo '127.0.0.1 localhost' > /run/hosts; "
    "printf 'hosts: files\\npasswd: files\\ngroup: files\\n' > /run/nsswitch.conf; "
    "echo 'multi on' > /run/host.conf; for file in hosts nsswitch.conf host.conf; do "
    "mount --bind /run/$file /etc/$file; done; ip link set lo up; ";

}  // namespace ferry::testing::starting
