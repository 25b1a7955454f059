#include "core/runtime/local_loops.hpp"

#include <poll.h>

#include <algorithm>

namespace ferry::detail {
namespace {

struct LocalLoop {
  Ref<Loop> loop;
  Function<void()> request_stop;
};

/// Null before the thread's first local loop, and again while the thread ends.
constinit thread_local std::vector<LocalLoop>* current = nullptr;

struct Registry : Immovable {
  Registry() noexcept { current = &loops; }
  ~Registry() {
    // A task that calls exit() is inside a turn, and no turn can start within another.
    if (!Executor::inside_any()) {
      for (const LocalLoop& local : loops) {
        if (!local.loop->inherited()) local.request_stop();
      }
      drive_local_loops([] { return false; });
    }
    current = nullptr;
  }

  std::vector<LocalLoop> loops;
};

void finish_stopped(std::vector<LocalLoop>& loops) {
  std::erase_if(loops, [](const LocalLoop& local) {
    if (local.loop->inherited()) return true;
    if (!local.loop->stopping()) return false;
    local.loop->finish();
    return true;
  });
}

void step_together(const std::vector<LocalLoop>& loops) {
  const auto can_sleep = [](const LocalLoop& local) { return local.loop->wants_sleep(); };
  const auto prepare = [](const LocalLoop& local) { return local.loop->prepare_to_sleep(); };
  if (std::ranges::all_of(loops, can_sleep) && std::ranges::all_of(loops, prepare)) {
    std::vector<pollfd> descriptors;
    descriptors.reserve(loops.size());
    for (const LocalLoop& local : loops)
      descriptors.push_back({local.loop->descriptor(), POLLIN, 0});
    ::poll(descriptors.data(), descriptors.size(), -1);
  }
  for (const LocalLoop& local : loops) local.loop->progress();
}

}  // namespace

void add_local_loop(Ref<Loop> loop, Function<void()> request_stop) {
  thread_local Registry registry;
  loop->bind_to_this_thread();
  registry.loops.push_back({std::move(loop), std::move(request_stop)});
}

std::vector<Ref<Loop>> local_loops() {
  std::vector<Ref<Loop>> loops;
  if (current == nullptr) return loops;
  for (const LocalLoop& local : *current) loops.push_back(local.loop);
  return loops;
}

void drive_local_loops(const std::function<bool()>& done) {
  if (current == nullptr) return;
  auto& loops = *current;
  finish_stopped(loops);
  while (!loops.empty() && !done()) {
    if (loops.size() == 1) {
      loops.front().loop->step();
    } else {
      step_together(loops);
    }
    finish_stopped(loops);
  }
  for (const LocalLoop& local : loops) local.loop->return_to_application();
}

std::size_t progress_local_loop(Loop& loop) {
  const std::size_t work = loop.progress();
  if (loop.stopping()) {
    finish_stopped(*current);
  } else {
    loop.return_to_application();
  }
  return work;
}

}  // namespace ferry::detail
