#include "tests/support/testing.hpp"

namespace ferry::testing {

TEST_CASE("sizes read as people write them") {
  for (const char* text :
       {"2M", "2MiB", "2 mib", " 2mb\r\n", "2048k", "2097152", "2097152 bytes", "+2Mi"}) {
    CAPTURE(text);
    CHECK(ok(parse_size(text)) == 2 * mib);
  }
  CHECK(ok(parse_size("1.5 GB")) == 1536 * mib);
  CHECK(ok(parse_size("0")) == 0);
  for (const char* text :
       {"", "M", "-1", "2 M B", "2x", "1,024", "0.5", "nan", "inf", "1e30", "0x10"}) {
    CAPTURE(text);
    check_mentions(fails(parse_size(text), Errc::invalid_argument), '"' + std::string(text) + '"');
  }
}

TEST_CASE("durations read as people write them") {
  for (const char* text :
       {"500ms", "500 MS", "0.5s", ".5 seconds", "500000us", "500000\u00b5s\n"}) {
    CAPTURE(text);
    CHECK(ok(parse_duration(text)) == 500ms);
  }
  CHECK(ok(parse_duration("2 min")) == 120s);
  CHECK(ok(parse_duration("0")) == 0s);
  check_mentions(fails(parse_duration("10"), Errc::invalid_argument), "needs a unit");
  check_mentions(fails(parse_duration("1\x1b[2Js"), Errc::invalid_argument), "\\x1b");
  fails(parse_duration("-1s"), Errc::invalid_argument);
  fails(parse_duration("1e9h"), Errc::invalid_argument);
}

TEST_CASE("no duration overflows a deadline") {
  CHECK(Duration(std::chrono::hours::max()).get() == std::chrono::years(100));
  CHECK(Duration(std::chrono::hours::min()).get() == 0ns);
  CHECK(Duration(1.5s).get() == 1500ms);
}

}  // namespace ferry::testing
