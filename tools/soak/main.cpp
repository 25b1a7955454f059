// Runs every kind of traffic among four nodes, disturbs them at random, and then checks the books.

#include <fcntl.h>

#include <ferry/config.hpp>
#include <iostream>

#include "tools/soak/cluster/member.hpp"
#include "tools/soak/fleet.hpp"
#include "tools/soak/node.hpp"

namespace ferry::soak {
namespace {

using namespace std::chrono_literals;

int run(const std::vector<std::string>& arguments) {
  if (arguments.size() > 5 && arguments[0] == "--node") {
    run_node(Ledger::in(::open(arguments[1].c_str(), O_RDWR | O_CLOEXEC)),
             static_cast<std::uint32_t>(std::stoul(arguments[2])), arguments[3], arguments[4],
             {arguments.begin() + 5, arguments.end()});
    return 0;
  }
  if (arguments.size() == 2 && arguments[0] == "--directory") {
    run_directory(arguments[1]);
    return 0;
  }
  const std::string text = arguments.empty() ? "20" : arguments[0];
  auto length = parse_duration(text + "min");
  if (!length) length = parse_duration(text);
  if (!length || arguments.size() > 1 || *length < 1s || *length > 8h) {
    std::cerr << "ferry-soak: give one length, in minutes or as \"30s\", from 1 s to 8 h\n";
    return 2;
  }
  Fleet fleet;
  fleet.disturb_for(*length);
  return fleet.finish() ? 0 : 1;
}

}  // namespace
}  // namespace ferry::soak

int main(int argc, char** argv) { return ferry::soak::run({argv + 1, argv + argc}); }
