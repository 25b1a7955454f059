#include "core/thread.hpp"

#include <pthread.h>

#include <system_error>

#include "core/error.hpp"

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

}  // namespace ferry::detail
