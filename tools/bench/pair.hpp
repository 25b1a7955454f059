#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "tools/bench/contenders.hpp"

namespace ferry::bench {

/// Runs the two functions in two forked processes, each on its core, and returns the client's
/// value.
double run_pair(const std::function<double()>& client, const std::function<void()>& server);

/// The path of a program that was built with this one.
std::string program_beside(const std::string& name);

/// Throws if a system call has failed.
long checked(long result, const char* action);

/// Zeroed memory that forked processes share. It stays mapped until the program ends.
void* shared_memory(std::size_t size);

/// `run(count)` sends that many messages and waits for the answers. Returns seconds per message.
template <class Run>
double time_per_message(const Case& test, Run run) {
  run(test.warmup());
  const auto start = std::chrono::steady_clock::now();
  run(test.iters);
  const std::chrono::duration<double> span = std::chrono::steady_clock::now() - start;
  return span.count() /
         static_cast<double>(test.iters * (test.pattern == Pattern::ping_pong ? 2 : 1));
}

/// A listening socket on a free port of 127.0.0.1.
class LoopbackListener {
 public:
  LoopbackListener();
  LoopbackListener(const LoopbackListener&) = delete;
  LoopbackListener& operator=(const LoopbackListener&) = delete;
  ~LoopbackListener();

  [[nodiscard]] std::uint16_t port() const noexcept { return port_; }

  /// Connected sockets without Nagle's delay, for a forked process to leave open.
  [[nodiscard]] int accept() const;
  [[nodiscard]] int connect() const;

 private:
  int socket_;
  std::uint16_t port_ = 0;
};

}  // namespace ferry::bench
