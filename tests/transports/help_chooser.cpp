#include "transports/shm/help_chooser.hpp"

#include "tests/support/testing.hpp"

namespace ferry::testing {
namespace {

/// Moves `count` payloads the way that `chooser` says, and returns how many were helped with.
int helped_of(int count, detail::shm::HelpChooser& chooser, detail::Nanoseconds with_help,
              detail::Nanoseconds alone) {
  int helped = 0;
  for (int index = 0; index < count; ++index) {
    const bool helps = chooser.wants_help();
    chooser.record(helps, helps ? with_help : alone, mib);
    helped += helps ? 1 : 0;
  }
  return helped;
}

}  // namespace

TEST_CASE("nearly all payloads go the faster way, also after that has changed") {
  detail::shm::HelpChooser chooser;
  CHECK(helped_of(10'000, chooser, 50us, 100us) > 9'800);
  CHECK(helped_of(10'000, chooser, 200us, 100us) < 200);
  // Only a trial can show this.
  CHECK(helped_of(10'000, chooser, 50us, 100us) > 9'000);
}

TEST_CASE("a few slow payloads turn the choice only briefly, and one does not") {
  detail::shm::HelpChooser chooser;
  helped_of(1'000, chooser, 50us, 100us);
  helped_of(1, chooser, 5ms, 5ms);
  CHECK(helped_of(99, chooser, 50us, 100us) == 99);
  helped_of(5, chooser, 5ms, 5ms);
  const int helped = helped_of(100, chooser, 50us, 100us);
  CHECK(helped > 50);
  CHECK(helped < 100);
}

}  // namespace ferry::testing
