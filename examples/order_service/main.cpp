// Runs a supervised service and a topic on four processes, and kills the one that hosts the
// service.

#include <sys/prctl.h>

#include <csignal>
#include <iostream>

#include "orders.hpp"

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const bool member = arguments.size() == 3 && arguments[0] == "--member";
  if (!member && !arguments.empty()) {
    std::cerr << "usage: order_service\n";
    return 2;
  }
  // A member would wait for the directory to return, which ends with the front.
  if (member) ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  const auto outcome =
      member ? orders::run_member(arguments[1], arguments[2]) : orders::run_front();
  if (!outcome) std::cerr << "order_service: " << outcome.error().message() << '\n';
  return outcome ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << "order_service: " << failure.what() << '\n';
  return 1;
}
