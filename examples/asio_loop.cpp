// A local worker on the thread of an Asio loop, which sleeps until either has work.

#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/steady_timer.hpp>
#include <ferry/ferry.hpp>
#include <iostream>

using namespace std::chrono_literals;

namespace {

class Driver {
 public:
  Driver(asio::io_context& loop, const ferry::Worker& worker)
      : worker_(worker.clone()), ready_(loop, worker.event_fd().expect("get the descriptor")) {
    drive();
  }
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  ~Driver() { ready_.release(); }  // The descriptor is the worker's to close.

 private:
  // Asio waits for edges, so the worker runs until it has nothing left.
  void drive() {
    ready_.async_wait(asio::posix::descriptor_base::wait_read, [this](std::error_code stopped) {
      if (stopped) return;
      drive();
      while (worker_.progress().expect("run the worker") > 0) {
      }
    });
  }

  ferry::Worker worker_;
  asio::posix::stream_descriptor ready_;
};

void run() {
  const auto context = ferry::Context::create().expect("start ferry");
  const auto worker = context.local_worker().expect("make a worker");
  const auto listener = worker.listen("127.0.0.1:0").wait().expect("listen");
  const auto client = worker.connect(listener.address()).wait().expect("connect");
  const auto server = listener.accept().wait().expect("accept");

  asio::io_context loop;
  const Driver driver(loop, worker);
  asio::steady_timer timer(loop, 10ms);
  timer.async_wait([&](std::error_code /*stopped*/) { client.send_copy(1, "tick").detach(); });
  const auto print = [&loop](ferry::Result<ferry::Message> received) {
    const ferry::Message message = std::move(received).expect("receive");
    std::cout << message.data.text() << " from Asio's timer\n";
    loop.stop();
  };
  server.recv(1).then(print).detach();
  loop.run();
}

}  // namespace

int main() {
  try {
    run();
  } catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 1;
  }
}
