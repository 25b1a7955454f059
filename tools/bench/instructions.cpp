#include "tools/bench/instructions.hpp"

#include <fmt/core.h>

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string_view>

#include "tools/bench/pair.hpp"
#include "tools/bench/rows.hpp"
#include "tools/process/process.hpp"

namespace ferry::bench {
namespace {

/// The instructions in all calls of a function, with what it calls. In callgrind's profile, the
/// line that names a callee is followed by "calls=COUNT POSITION" and by "POSITION INSTRUCTIONS".
double inclusive_cost(const std::string& profile, std::string_view function) {
  std::istringstream lines(profile);
  double cost = 0;
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("cfn=") || line.find(function) == std::string::npos) continue;
    if (std::getline(lines, line) && std::getline(lines, line))
      cost += std::stod(line.substr(line.rfind(' ') + 1));
  }
  if (cost == 0) throw std::runtime_error(fmt::format("callgrind saw no call of {}", function));
  return cost;
}

}  // namespace

std::vector<CountedRow> counted_rows() {
  std::vector<CountedRow> all;
  for (const Link link : {Link::shm, Link::tcp}) {
    for (const Loop loop : {Loop::stream, Loop::echo, Loop::one_call, Loop::many_calls})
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
  const std::uint64_t count = row.loop == Loop::stream ? 100'000 : 10'000;
  tools::Process run({"valgrind", "--quiet", "--tool=callgrind", "--vgdb=no",
                      "--callgrind-out-file=/dev/stdout", "--compress-strings=no",
                      program_beside("ferry-bench-turns"), row.link == Link::shm ? "shm" : "tcp",
                      std::string(loop_names.at(static_cast<std::size_t>(row.loop))),
                      std::to_string(count)});
  const std::string profile = run.read_rest();
  if (run.wait() != 0) throw std::runtime_error("ferry-bench-turns failed under callgrind");
  return {inclusive_cost(profile, "::sender_turn(") / static_cast<double>(count),
          inclusive_cost(profile, "::receiver_turn(") / static_cast<double>(count)};
}

}  // namespace ferry::bench
