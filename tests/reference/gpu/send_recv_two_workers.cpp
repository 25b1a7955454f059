#include "tests/reference/gpu/tables.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

constexpr int passes = 30;

/// By active message, a table is its number of frames and then each of them.
void pass_on(const Endpoint& peer, std::vector<Buffer> frames, bool active) {
  if (!active) return ok(peer.send_frames(1, std::move(frames)));
  ok(peer.send_value(1, frames.size()));
  for (Buffer& frame : frames) ok(peer.am_send(1, std::move(frame)));
}

std::vector<Buffer> take_over(const Endpoint& peer, bool active) {
  if (!active) return ok(peer.recv_frames(1)).frames;
  std::vector<Buffer> frames(ok(peer.recv_value<std::size_t>(1)));
  for (Buffer& frame : frames) frame = ok(peer.am_recv(1)).data;
  return frames;
}

}  // namespace

TEST_CASE("two processes pass tables and arrays thirty times by tag and by active message") {
  const Pair pair(each_gpu_path(), [](Side& side) {
    side.worker.set_allocator(default_allocator, gpu());
    while (const auto active = side.peer().recv_value<int>("active").wait()) {
      for (int pass = 0; pass < passes; ++pass)
        pass_on(side.peer(), take_over(side.peer(), *active != 0), *active != 0);
    }
  });
  pair.worker.set_allocator(default_allocator, gpu());
  for (const bool active : {false, true}) {
    for (const Table& table :
         {Table{"table", 10'000, {{}, {8, true}}}, Table{"empty", 0, {{}, {}}},
          Table{"column", 10'000, {{4, true}}}, Table{"array", 100'000, {{}}}}) {
      ok(pair.peer().send_value("active", active ? 1 : 0));
      std::vector<Buffer> frames = table.frames();
      for (int pass = 0; pass < passes; ++pass) {
        pass_on(pair.peer(), std::move(frames), active);
        frames = take_over(pair.peer(), active);
      }
      table.check(frames);
    }
  }
}

}  // namespace ferry::testing
