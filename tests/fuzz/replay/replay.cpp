#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <sstream>

#include "tests/fuzz/targets.hpp"
#include "tests/support/testing.hpp"

// A target checks its own invariants, and aborts when one does not hold.

namespace ferry::testing {
namespace {

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

/// Feeds the seeds and then `inputs`. No input may leave a connection open behind it.
void replay(const fuzzing::Target& target, const std::map<std::string, std::string>& inputs) {
  // The seeds also start the servers that a target keeps.
  for (const std::string& seed : target.seeds()) target.feed(seed);
  const std::ptrdiff_t before = open_descriptors();
  for (const auto& [name, input] : inputs) {
    INFO(name);
    target.feed(input);
  }
  CHECK(open_descriptors() == before);
}

}  // namespace

TEST_CASE("every fuzz target survives its seeds and damaged copies of them") {
  std::mt19937 random(1);
  for (const fuzzing::Target& target : fuzzing::targets()) {
    CAPTURE(target.name);
    const auto seeds = target.seeds();
    REQUIRE_FALSE(seeds.empty());
    std::map<std::string, std::string> damaged;
    for (int round = 0; round < 300; ++round) {
      std::string input = seeds[random() % seeds.size()];
      const std::size_t place = random() % input.size();
      input[place] = static_cast<char>(random());
      damaged["round " + std::to_string(round)] = input;
    }
    replay(target, damaged);
  }
}

// A file is named TARGET-ANYTHING. `./dev fuzz` adds the inputs that break a target.
TEST_CASE("every fuzz target survives the inputs in the corpus") {
  std::map<std::string, std::map<std::string, std::string>> corpus;
  for (const auto& file : std::filesystem::directory_iterator(CORPUS_DIR)) {
    const std::string name = file.path().filename();
    std::ostringstream input;
    input << std::ifstream(file.path()).rdbuf();
    corpus[name.substr(0, name.find('-'))][name] = input.str();
  }
  for (const fuzzing::Target& target : fuzzing::targets()) {
    CAPTURE(target.name);
    const auto inputs = corpus.extract(std::string(target.name));
    REQUIRE_MESSAGE(!inputs.empty(), "the corpus has no input for this target");
    replay(target, inputs.mapped());
  }
  CHECK_MESSAGE(corpus.empty(), "a file in the corpus is named for no target");
}

}  // namespace ferry::testing
