#include <iostream>
#include <thread>

#include "ferry/ferry.hpp"
#include "tools/ferry/check/runner.hpp"
#include "tools/ferry/check/traffic.hpp"
#include "tools/ferry/commands.hpp"
#include "tools/ferry/interruptions.hpp"

namespace ferry::tools {

// Clients are served one at a time, so that none disturbs another's measurement.
Result<void> run_check_server(const std::string& address) {
  const Interruptions interruptions;
  FERRY_TRY(Context context, Context::create(checking::config_for_checks()));
  FERRY_TRY(const Worker worker, context.spawn_worker());
  FERRY_TRY(const Listener listener, worker.listen(address).wait());
  std::cout << checking::listening_line << listener.address() << '\n' << std::flush;
  std::jthread serving([&listener] {
    while (auto client = listener.accept().wait()) {
      checking::serve_transfers(*client);
      static_cast<void>(std::move(*client).close().wait());
    }
  });
  interruptions.wait();
  static_cast<void>(std::move(context).shutdown());
  return {};
}

}  // namespace ferry::tools
