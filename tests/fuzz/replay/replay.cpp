#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "tests/fuzz/targets.hpp"
#include "tests/support/testing.hpp"

// A target aborts when it finds a fault.

namespace ferry::testing {

TEST_CASE("every fuzz target survives its seeds and damaged copies of them") {
  std::mt19937 random(1);
  for (const fuzzing::Target& target : fuzzing::targets()) {
    CAPTURE(target.name);
    const auto seeds = target.seeds();
    REQUIRE_FALSE(seeds.empty());
    for (const std::string& seed : seeds) target.feed(seed);
    for (int round = 0; round < 300; ++round) {
      std::string input = seeds[random() % seeds.size()];
      input[random() % input.size()] = static_cast<char>(random());
      target.feed(input);
    }
  }
}

TEST_CASE("the inputs that once broke a fuzz target no longer do") {
  int fed = 0;
  for (const auto& file : std::filesystem::directory_iterator(FINDINGS_DIR)) {
    std::ostringstream input;
    input << std::ifstream(file.path()).rdbuf();
    for (const fuzzing::Target& target : fuzzing::targets()) {
      if (!file.path().filename().string().starts_with(target.name)) continue;
      target.feed(input.str());
      ++fed;
    }
  }
  if (fed == 0) skip("no input has broken one");
}

}  // namespace ferry::testing
