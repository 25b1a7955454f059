#include <fmt/core.h>
#include <zmq.h>

#include <vector>

#include "tools/bench/pair.hpp"

namespace ferry::bench {
namespace {

/// A PAIR socket with default settings. Its I/O thread shares the process's core.
class Socket {
 public:
  explicit Socket(std::size_t size) : message_(size, 1) {}
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() {
    ::zmq_close(socket_);
    ::zmq_ctx_term(context_);
  }

  void bind(const std::string& address) {
    checked(::zmq_bind(socket_, address.c_str()), "zmq_bind");
  }
  void connect(const std::string& address) {
    checked(::zmq_connect(socket_, address.c_str()), "zmq_connect");
  }

  // A large message is sent without a copy, as Ferry's is.
  void send() {
    checked(message_.size() > 8192 ? ::zmq_send_const(socket_, message_.data(), message_.size(), 0)
                                   : ::zmq_send(socket_, message_.data(), message_.size(), 0),
            "zmq_send");
  }

  void receive() {
    zmq_msg_t message;
    ::zmq_msg_init(&message);
    checked(::zmq_msg_recv(&message, socket_, 0), "zmq_msg_recv");
    ::zmq_msg_close(&message);
  }

 private:
  void* context_ = ::zmq_ctx_new();
  void* socket_ = ::zmq_socket(context_, ZMQ_PAIR);
  std::vector<char> message_;
};

}  // namespace

std::string zeromq_version() {
  int major = 0;
  int minor = 0;
  int patch = 0;
  ::zmq_version(&major, &minor, &patch);
  return fmt::format("{}.{}.{}", major, minor, patch);
}

double run_zeromq(const Case& test) {
  const std::string address = fmt::format("tcp://127.0.0.1:{}", LoopbackListener().port());
  const bool echo = test.pattern == Pattern::ping_pong;
  const auto client = [&] {
    Socket socket(test.size);
    socket.connect(address);
    return time_per_message(test, [&](std::uint64_t count) {
      for (; count > 0; --count) {
        socket.send();
        if (echo) socket.receive();
      }
      if (!echo) socket.receive();
    });
  };
  return run_pair(client, [&] {
    Socket socket(echo ? test.size : 1);
    socket.bind(address);
    for (std::uint64_t count : {test.warmup(), test.iters}) {
      for (; count > 0; --count) {
        socket.receive();
        if (echo) socket.send();
      }
      if (!echo) socket.send();
    }
  });
}

}  // namespace ferry::bench
