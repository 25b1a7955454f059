#include <algorithm>

#include "tests/support/pair.hpp"

namespace ferry::testing {

TEST_CASE("the version is there as numbers and as macros") {
  const VersionNumbers numbers = version_numbers();
  CHECK(numbers.major == FERRY_VERSION_MAJOR);
  CHECK(numbers.minor == FERRY_VERSION_MINOR);
  CHECK(numbers.patch == FERRY_VERSION_PATCH);
}

TEST_CASE("the version is there as a string") {
  CHECK(version() == std::to_string(FERRY_VERSION_MAJOR) + '.' +
                         std::to_string(FERRY_VERSION_MINOR) + '.' +
                         std::to_string(FERRY_VERSION_PATCH));
}

TEST_CASE("so are the CAF and wire versions") {
  CHECK(std::ranges::count(caf_version(), '.') == 2);
  CHECK(wire_version() == 2);
}

}  // namespace ferry::testing
