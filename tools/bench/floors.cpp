// What the hardware and the kernel cost with no library at all.

#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <span>
#include <stdexcept>
#include <vector>

#include "tools/bench/pair.hpp"

namespace ferry::bench {
namespace {

void send_all(int socket, std::span<const char> bytes) {
  while (!bytes.empty()) {
    bytes = bytes.subspan(
        static_cast<std::size_t>(checked(::send(socket, bytes.data(), bytes.size(), 0), "send")));
  }
}

// It spins, as the libraries do.
void receive_all(int socket, std::span<char> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::recv(socket, bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN) continue;
    if (checked(count, "recv") == 0) throw std::runtime_error("the other process hung up");
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
}

}  // namespace

double run_cache_line(const Case& test) {
  struct Lines {
    alignas(128) std::atomic<std::uint64_t> ping;
    alignas(128) std::atomic<std::uint64_t> pong;
  };
  auto* lines = new (shared_memory(sizeof(Lines))) Lines{};
  const auto await = [](const std::atomic<std::uint64_t>& line, std::uint64_t value) {
    while (line.load(std::memory_order_acquire) != value) {
    }
  };
  const auto client = [&] {
    std::uint64_t sent = 0;
    return time_per_message(test, [&](std::uint64_t count) {
      for (; count > 0; --count) {
        lines->ping.store(++sent, std::memory_order_release);
        await(lines->pong, sent);
      }
    });
  };
  return run_pair(client, [&] {
    for (std::uint64_t seen = 1; seen <= test.warmup() + test.iters; ++seen) {
      await(lines->ping, seen);
      lines->pong.store(seen, std::memory_order_release);
    }
  });
}

double run_cross_memory_copy(const Case& test) {
  std::vector<char> source(test.size, 1);
  const auto client = [&] {
    std::vector<char> target(test.size, 2);
    const iovec local{target.data(), target.size()};
    const iovec remote{source.data(), source.size()};
    // Reading its own memory takes the same path in the kernel, and needs no permission.
    std::ranges::fill(source, 3);
    return time_per_message(test, [&](std::uint64_t count) {
      for (; count > 0; --count)
        checked(::process_vm_readv(::getpid(), &local, 1, &remote, 1, 0), "process_vm_readv");
    });
  };
  return run_pair(client, [] {});
}

double run_bare_socket(const Case& test) {
  const LoopbackListener listener;
  std::vector<char> message(test.size, 1);
  const bool echo = test.pattern == Pattern::ping_pong;
  const auto receipt = std::span(message).first(1);
  const auto client = [&] {
    const int socket = listener.connect();
    return time_per_message(test, [&](std::uint64_t count) {
      for (; count > 0; --count) {
        send_all(socket, message);
        if (echo) receive_all(socket, message);
      }
      if (!echo) receive_all(socket, receipt);
    });
  };
  return run_pair(client, [&] {
    const int socket = listener.accept();
    for (std::uint64_t count : {test.warmup(), test.iters}) {
      for (; count > 0; --count) {
        receive_all(socket, message);
        if (echo) send_all(socket, message);
      }
      if (!echo) send_all(socket, receipt);
    }
  });
}

}  // namespace ferry::bench
