// libFuzzer's side. FUZZ_TARGET names the target, and its seeds are written to FUZZ_CORPUS.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "tests/fuzz/targets.hpp"

namespace {

const ferry::fuzzing::Target& chosen_target() {
  const char* name = std::getenv("FUZZ_TARGET");
  for (const auto& target : ferry::fuzzing::targets()) {
    if (name != nullptr && target.name == name) return target;
  }
  std::cerr << "name one of these targets:";
  for (const auto& target : ferry::fuzzing::targets()) std::cerr << ' ' << target.name;
  std::cerr << '\n';
  std::exit(2);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  const char* corpus = std::getenv("FUZZ_CORPUS");
  int number = 0;
  for (const std::string& seed : chosen_target().seeds()) {
    if (corpus != nullptr) std::ofstream(corpus + ("/seed-" + std::to_string(++number))) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto& target = chosen_target();
  target.feed({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
