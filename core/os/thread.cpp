#include "core/os/thread.hpp"

#include <pthread.h>

#include <future>
#include <system_error>
#include <vector>

#include "core/diagnostics/error.hpp"

namespace ferry::detail {

Result<std::thread> start_thread(const char* name, Function<void()> body) {
  try {
    return std::thread([name, body = std::move(body)] {
      ::pthread_setname_np(::pthread_self(), name);
      body();
    });
  } catch (const std::system_error& failure) {
    return os_error("cannot start a thread", failure.code().value());
  }
}

Result<void> check_room_for_threads(std::size_t count) {
  std::promise<void> enough;
  const std::shared_future<void> released = enough.get_future();
  std::vector<std::thread> threads;
  Result<void> outcome;
  while (outcome && threads.size() < count) {
    auto thread = start_thread("ferry-probe", [released] { released.wait(); });
    thread ? threads.push_back(std::move(*thread)) : void(outcome = thread.error());
  }
  enough.set_value();
  for (std::thread& thread : threads) thread.join();
  return outcome;
}

}  // namespace ferry::detail
