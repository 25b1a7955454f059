#include "tests/support/pair.hpp"

namespace ferry::testing {

TEST_CASE("a receive for one tag stays pending while another is delivered") {
  Pair pair(each_link(), echo);
  auto first = pair.peer().recv("first");
  auto second = pair.peer().recv("second");
  ok(pair.peer().send_copy("second", "for the second"));
  CHECK(text_of(ok(second.wait())) == "for the second");
  CHECK_FALSE(first.ready());
  ok(pair.peer().send_copy("first", "for the first"));
  CHECK(text_of(ok(first.wait())) == "for the first");
}

}  // namespace ferry::testing
