#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <variant>

#include "ferry/ferry.hpp"
#include "python/native/calls.hpp"

// How a request gets to a handler in Python. Ferry's handler is a task that puts the request into
// a queue and waits for the outcome, so its limits and its cancelling cover Python's work too.

namespace ferry::python {

struct Incoming {
  std::optional<Endpoint> sender;
  Bytes header;
  std::variant<Bytes, Buffer> data;
  std::optional<Reader<Bytes>> requests;
  std::optional<Writer<Bytes>> replies;

  // These are set by `hand_over`.
  std::optional<Promise<Bytes>> outcome;
  Future<void> ended;  ///< Ready when the task has ended, or was cancelled.
};

using IncomingQueue = Queue<std::unique_ptr<Incoming>>;

/// Python's end of the queue. After `stop` it gives the requests that had come, and then `closed`.
class Server {
 public:
  /// `stop` must drop the sender that the queue gave out. It is called at most once.
  Server(IncomingQueue queue, std::function<void()> stop)
      : queue_(std::move(queue)), stop_(std::move(stop)) {}
  Server(Server&& other) noexcept
      : queue_(std::move(other.queue_)), stop_(std::exchange(other.stop_, nullptr)) {}
  ~Server() { stop(); }

  /// Past this many, the tasks wait with their requests.
  static constexpr std::size_t capacity = 1024;

  Future<std::unique_ptr<Incoming>> next() const { return queue_.pop(); }
  void stop() {
    if (stop_) std::exchange(stop_, nullptr)();
  }

 private:
  IncomingQueue queue_;
  std::function<void()> stop_;
};

/// Gives the handler's reply or failure.
Task<Result<Bytes>> hand_over(Worker worker, IncomingQueue::Sender queue,
                              std::unique_ptr<Incoming> incoming);

}  // namespace ferry::python
