// What tests set and count. A setting is also read from the list in STANDIN_CUDA.
//
//   events_fail        Each event that has passed reports a fault of the GPU.
//   queries_fail       Asking about an event fails, while its stream's work goes on.
//   records_fail       There is no memory for an event.
//   opens_fail         No IPC handle can be opened.
//   copies_pause       No copy finishes.
//   no_native_atomics  The GPUs are joined by PCIe.
//   driver_12_0        The driver has no batched copies.
//   driver_12_8        It has their first form.
//   workers_may_wait   A worker may wait for a stream.
//   frees_open_memory  Memory may be freed while another process has it open.

#include <pthread.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <utility>

#include "tests/gpu/standin/standin.hpp"

namespace standin {
namespace {

struct Controls {
  std::mutex mutex;
  std::map<std::string, std::uint64_t, std::less<>> values;
};

Controls& controls() {
  static auto* const instance = new Controls;
  return *instance;
}

}  // namespace

void forbid(const char* what) {
  std::fprintf(stderr, "stand-in CUDA driver: %s\n", what);
  std::abort();
}

void count(const char* name, std::uint64_t amount) {
  const std::lock_guard lock(controls().mutex);
  controls().values[name] += amount;
}

void note_maximum(const char* name, std::uint64_t value) {
  const std::lock_guard lock(controls().mutex);
  std::uint64_t& most = controls().values[name];
  most = std::max(most, value);
}

bool is_on(const char* setting) {
  static const char* const listed = std::getenv("STANDIN_CUDA");
  if (listed != nullptr && std::string_view(listed).find(setting) != std::string_view::npos)
    return true;
  const std::lock_guard lock(controls().mutex);
  const auto found = controls().values.find(std::string_view(setting));
  return found != controls().values.end() && found->second != 0;
}

void may_wait_for_gpu(const char* call) {
  std::array<char, 16> name{};
  ::pthread_getname_np(::pthread_self(), name.data(), name.size());
  if (std::string_view(name.data()) != "ferry-worker" || is_on("workers_may_wait")) return;
  std::fprintf(stderr, "%s: ", call);
  forbid("a worker made a call that can wait for the GPU");
}

}  // namespace standin

/// Not CUDA's. Sets a counter or a setting, and returns what it was.
extern "C" std::uint64_t standin_exchange(const char* name, std::uint64_t value) {
  const std::lock_guard lock(standin::controls().mutex);
  return std::exchange(standin::controls().values[name], value);
}
