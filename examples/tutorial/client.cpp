#include <ferry/ferry.hpp>
#include <iostream>

using namespace std::chrono_literals;

ferry::Result<std::string> reverse(std::string_view address, std::string_view text) {
  FERRY_TRY(auto context, ferry::Context::create());
  FERRY_TRY(auto worker, context.local_worker());
  FERRY_TRY(auto server, worker.connect(address).wait());
  FERRY_TRY(server.send_copy("reverse", text).wait());
  FERRY_TRY(auto answer, server.recv("reversed").timeout(5s).wait());
  return std::string(answer.data.text());
}

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: client ADDRESS TEXT\n";
    return 2;
  }
  auto answer = reverse(argv[1], argv[2]);
  if (!answer) {
    std::cerr << answer.error() << '\n';
    return 1;
  }
  std::cout << *answer << '\n';
}
