#include "tests/reference/gpu/tables.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

std::vector<Table> tables() {
  const Column text{13, false, true};
  const Column nullable{8, true};
  return {
      {"one row", 1, {{}}},
      {"three rows", 3, {{}}},
      {"an empty column", 0, {{}}},
      {"no columns", 0, {}},
      {"an empty table", 0, {{}, {}}},
      {"bytes", 1001, {{1}}},
      {"nulls", 1000, {nullable}},
      {"strings", 1000, {text}},
      {"no strings", 0, {text}},
      {"strings with nulls", 5, {{13, true, true}}},
      {"mixed", 50'000, {{4}, nullable, text}},
      {"many columns", 3000, std::vector<Column>(200)},
      {"many rows", 1'000'000, {{}, {4}}},
  };
}

}  // namespace

TEST_CASE("column tables travel as one message of host and device frames") {
  Pair pair(each_gpu_path(), [](Side& side) {
    side.worker.set_allocator(default_allocator, gpu());
    while (auto table = side.peer().recv_frames(1).wait())
      ok(side.peer().send_frames(1, std::move(table->frames)));
    CHECK(side.await_ending().code() == Errc::peer_closed);
    CHECK_FALSE(side.peer().is_open());
  });
  pair.worker.set_allocator(allocate_own_on_gpu, gpu());
  for (const Table& table : tables()) {
    CAPTURE(std::string(table.name));
    auto receiving = pair.peer().recv_frames(1);
    ok(pair.peer().send_frames(1, table.frames()));
    table.check(ok(receiving.wait()).frames);
  }
  ok(pair.peer().clone().close());
  CHECK_FALSE(pair.peer().is_open());
  pair.finish();
}

}  // namespace ferry::testing
