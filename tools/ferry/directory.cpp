#include "ferry/directory.hpp"

#include <sys/resource.h>

#include <iostream>

#include "ferry/ferry.hpp"
#include "tools/ferry/commands.hpp"
#include "tools/ferry/interruptions.hpp"

namespace ferry::tools {

Result<void> run_directory(const std::string& address) {
  // Each member takes a descriptor, and the usual soft limit is 1,024.
  if (rlimit descriptors{}; ::getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
    descriptors.rlim_cur = descriptors.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &descriptors);
  }
  const Interruptions interruptions;
  FERRY_TRY(const Context context, Context::create());
  FERRY_TRY(const Worker worker, context.spawn_worker());
  FERRY_TRY(Listener listener, host_directory(worker, address).wait());
  std::cout << "listening on " << listener.address() << '\n' << std::flush;
  interruptions.wait();
  return std::move(listener).close().wait();
}

}  // namespace ferry::tools
