#include "tools/bench/instructions.hpp"

#include <fmt/core.h>

#include <cstdint>
#include <sstream>
#include <stdexcept>

#include "tools/bench/pair.hpp"
#include "tools/bench/rows.hpp"
#include "tools/process/process.hpp"

namespace ferry::bench {
namespace {

/// All calls of one function, with what it calls.
struct Cost {
  double calls = 0;
  double instructions = 0;
};

/// In callgrind's profile, the line that names a callee is followed by "calls=COUNT POSITION" and
/// by "POSITION INSTRUCTIONS".
Cost cost_of(const std::string& function, const std::string& profile) {
  std::istringstream lines(profile);
  Cost cost;
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("cfn=") || line.find("::" + function + '(') == std::string::npos)
      continue;
    std::getline(lines, line);
    cost.calls += std::stod(line.substr(line.find('=') + 1));
    std::getline(lines, line);
    cost.instructions += std::stod(line.substr(line.rfind(' ') + 1));
  }
  if (cost.calls == 0) throw std::runtime_error("callgrind saw no call of " + function);
  return cost;
}

/// The instructions in the turns of one end, without those of its idle turns.
double work_of(const std::string& end, double idle_turns, const std::string& profile) {
  const Cost idle = cost_of("idle_turn_of_" + end, profile);
  return cost_of(end + "_turn", profile).instructions - idle_turns * idle.instructions / idle.calls;
}

}  // namespace

std::vector<CountedRow> counted_rows() {
  std::vector<CountedRow> all;
  for (const Link link : {Link::shm, Link::tcp}) {
    for (const Loop loop : {Loop::stream, Loop::echo, Loop::one_call, Loop::many_calls, Loop::items,
                            Loop::item_echo, Loop::one_typed_call, Loop::many_typed_calls})
      all.push_back(
          {fmt::format("instructions, {}, {}", name_of(link), name_of(loop)), link, loop});
  }
  return all;
}

std::string valgrind_version() {
  return tools::Process({"valgrind", "--version"}).read_line().value_or("");
}

Instructions count_instructions(const CountedRow& row) {
  // Enough for what happens only now and then, such as a grant of credit, to have its share.
  const std::uint64_t count = row.loop == Loop::stream || row.loop == Loop::items ? 50'000 : 4'000;
  tools::Process run({"valgrind", "--quiet", "--tool=callgrind", "--vgdb=no",
                      "--callgrind-out-file=/dev/stdout", "--compress-strings=no",
                      program_beside("ferry-bench-turns"), row.link == Link::shm ? "shm" : "tcp",
                      std::string(loop_names.at(static_cast<std::size_t>(row.loop))),
                      std::to_string(count)});
  double sender_idle = 0;
  double receiver_idle = 0;
  std::istringstream(run.read_line().value_or("")) >> sender_idle >> receiver_idle;
  const std::string profile = run.read_rest();
  if (run.wait() != 0) throw std::runtime_error("ferry-bench-turns failed under callgrind");
  return {work_of("sender", sender_idle, profile) / static_cast<double>(count),
          work_of("receiver", receiver_idle, profile) / static_cast<double>(count)};
}

}  // namespace ferry::bench
