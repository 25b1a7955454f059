#include <csignal>

#include "tests/support/testing.hpp"

namespace ferry::testing {
namespace {

Result<int> half(int number) {
  if (number % 2 != 0) return Error(Errc::invalid_argument, std::to_string(number) + " is odd");
  return number / 2;
}

Result<int> quarter(int number) {
  FERRY_TRY(half(number));
  FERRY_TRY(const int halved, half(number));
  return half(halved);
}

}  // namespace

TEST_CASE("results map and chain and pass errors through") {
  CHECK(ok(quarter(12)) == 3);
  check_mentions(fails(quarter(7), Errc::invalid_argument), "7 is odd");
  check_mentions(fails(half(6).and_then(half), Errc::invalid_argument), "3 is odd");
  CHECK(ok(half(8).map([](int four) { return std::to_string(four); })) == "4");
  fails(half(1).map([](int) { FAIL("mapped an error"); }), Errc::invalid_argument);
  CHECK(ok(Result<void>().map([] { return 1; })) == 1);
}

TEST_CASE("an error that carries a buffer converts to a plain one") {
  const Error cause(Errc::queue_full, "no room");
  Result<void, SendError<Buffer>> rich = SendError<Buffer>(cause, Buffer::copy_of("kept"));
  CHECK(rich.error().buffer.text() == "kept");
  CHECK(fails(Result<void>(std::move(rich)), Errc::queue_full).message() == "no room");
}

TEST_CASE("an error gives the system's code if it has one and otherwise its own") {
  CHECK(Error(Errc::peer_lost, "gone").error_code() == Errc::peer_lost);
  CHECK(make_error_code(Errc::peer_lost).message() == "peer_lost");
  const Error wrapped =
      Error(Errc::refused, "no", std::make_error_code(std::errc::connection_refused))
          .within("dial");
  CHECK(wrapped.error_code() == std::errc::connection_refused);
  CHECK(to_string(wrapped) == "refused: dial: no");
}

TEST_CASE("reading the wrong side of a result aborts with the cause") {
  const auto check_aborts = [](Routine routine, std::string_view message) {
    const Outcome outcome = run(command_for(routine));
    CHECK(outcome.status == 128 + SIGABRT);
    check_mentions(outcome.output, message);
  };
  check_aborts([](const auto&) { half(3).expect("halve it"); },
               "halve it: invalid_argument: 3 is odd");
  check_aborts([](const auto&) { static_cast<void>(*half(5)); }, "5 is odd");
  check_aborts([](const auto&) { half(2).error(); }, "successful Result");
}

}  // namespace ferry::testing
