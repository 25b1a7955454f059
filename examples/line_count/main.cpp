// Counts a file's lines with three worker processes, and kills one of them on the way.

#include <iostream>
#include <string>
#include <vector>

#include "job.hpp"

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const bool counter = arguments.size() == 2 && arguments[0] == "--count-for";
  if (!counter && (arguments.size() != 1 || arguments[0] == "--help")) {
    std::cerr << "usage: line_count FILE\n";
    return 2;
  }
  const auto outcome =
      counter ? line_count::count_for(arguments[1]) : line_count::coordinate(arguments[0]);
  if (!outcome) std::cerr << "line_count: " << outcome.error().message() << '\n';
  return outcome ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << "line_count: " << failure.what() << '\n';
  return 1;
}
