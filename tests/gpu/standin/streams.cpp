#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <thread>
#include <utility>

#include "tests/gpu/standin/heap.hpp"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
struct CUstream_st {
  struct Work {
    std::chrono::steady_clock::time_point due;
    std::function<bool()> attempt;  ///< False if the stream has to go on waiting.
  };

  CUcontext context = nullptr;
  std::deque<Work> queue = {};
  std::uint64_t added = 0;
  std::uint64_t finished = 0;
};

struct CUevent_st {
  CUcontext context = nullptr;
  std::shared_ptr<bool> passed = std::make_shared<bool>(true);
  CUstream captured_in = nullptr;
};
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

namespace standin {
namespace {

constexpr std::chrono::microseconds lateness{100};
constexpr std::size_t queue_depth = 1024;

/// Runs the streams' work. The newest stream goes first, so that none is in order with another.
class Engine {
 public:
  static Engine& instance() {
    static auto* const engine = new Engine;
    return *engine;
  }

  CUstream create() {
    const std::lock_guard lock(mutex_);
    return &streams_.emplace_front(CUstream_st{current_context()});
  }

  /// Turns a default stream into the current context's own. Null without one.
  CUstream resolve(CUstream stream) {
    if (stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD)
      return stream;
    const std::lock_guard lock(mutex_);
    if (current_context() == nullptr) return nullptr;
    CUstream& own = defaults_[current_context()];
    if (own == nullptr) own = &streams_.emplace_front(CUstream_st{current_context()});
    return own;
  }

  void add(CUstream stream, std::function<bool()> attempt) {
    std::unique_lock lock(mutex_);
    if (stream->queue.size() >= queue_depth) may_wait_for_gpu("a launch in a full stream");
    changed_.wait(lock, [stream] { return stream->queue.size() < queue_depth; });
    ++stream->added;
    stream->queue.push_back({std::chrono::steady_clock::now() + lateness, std::move(attempt)});
    ++queued_;
    changed_.notify_all();
  }

  std::shared_ptr<bool> record(CUstream stream) {
    auto passed = std::make_shared<bool>(false);
    add(stream, [this, passed] {
      const std::lock_guard lock(mutex_);
      return *passed = true;
    });
    return passed;
  }

  bool has_passed(const std::shared_ptr<bool>& passed) {
    const std::lock_guard lock(mutex_);
    return *passed;
  }

  void await(const std::shared_ptr<bool>& passed, const char* call) {
    may_wait_for_gpu(call);
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&passed] { return *passed; });
  }

  void finish(CUstream stream, const char* call) {
    std::unique_lock lock(mutex_);
    if (!stream->queue.empty()) may_wait_for_gpu(call);
    changed_.wait(lock, [stream, end = stream->added] { return stream->finished >= end; });
  }

  void synchronize_exclusively() {
    std::unique_lock lock(mutex_);
    ++exclusive_calls_;
    count("exclusive_calls");
    changed_.wait(lock, [this] { return queued_ == 0; });
    --exclusive_calls_;
    changed_.notify_all();
  }

  void await_driver_lock() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return exclusive_calls_ == 0; });
  }

  void count_holds(int more) {
    const std::lock_guard lock(mutex_);
    holds_ += more;
  }

  void await_held_streams() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return holds_ == 0; });
  }

 private:
  Engine() {
    std::thread([this] { run(); }).detach();
  }

  [[noreturn]] void run() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return queued_ > 0; });
      bool worked = false;
      for (CUstream_st& stream : streams_) {
        if (stream.queue.empty() || stream.queue.front().due > std::chrono::steady_clock::now())
          continue;
        const auto& attempt = stream.queue.front().attempt;
        lock.unlock();
        const bool done = attempt();
        lock.lock();
        if (!done) continue;
        stream.queue.pop_front();
        ++stream.finished;
        --queued_;
        changed_.notify_all();
        worked = true;
      }
      if (!worked) changed_.wait_for(lock, lateness / 2);
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<CUstream_st> streams_;
  std::map<CUcontext, CUstream> defaults_;
  std::size_t queued_ = 0;
  int exclusive_calls_ = 0;
  int holds_ = 0;
};

Engine& engine() { return Engine::instance(); }

CUresult outcome_of_work() {
  return is_on("events_fail") ? CUDA_ERROR_ECC_UNCORRECTABLE : CUDA_SUCCESS;
}

}  // namespace

CUstream resolve(CUstream stream) { return engine().resolve(stream); }
CUcontext context_of(CUstream stream) { return stream->context; }
void enqueue(CUstream stream, std::function<bool()> attempt) {
  engine().add(stream, std::move(attempt));
}
void finish(CUstream stream, const char* call) { engine().finish(stream, call); }

void synchronize_exclusively(const char* call) {
  may_wait_for_gpu(call);
  engine().synchronize_exclusively();
}

void await_driver_lock() { engine().await_driver_lock(); }
void await_held_streams() { engine().await_held_streams(); }

}  // namespace standin

using namespace standin;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned /*flags*/, int /*priority*/) {
  STANDIN_NEEDS_CONTEXT();
  await_held_streams();
  *stream = engine().create();
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  stream = resolve(stream);
  if (stream == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  *context = stream->context;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  STANDIN_UNSAFE_IN_CAPTURE();
  finish(resolve(stream), "cuStreamSynchronize");
  return outcome_of_work();
}

CUresult cuCtxSynchronize() {
  STANDIN_UNSAFE_IN_CAPTURE();
  synchronize_exclusively("cuCtxSynchronize");
  return outcome_of_work();
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                             unsigned flags) {
  STANDIN_NEEDS_CONTEXT();
  const Reached word = reach(address, sizeof value);
  if (word.is_pageable() || flags != CU_STREAM_WAIT_VALUE_GEQ) return CUDA_ERROR_INVALID_VALUE;
  engine().count_holds(1);
  enqueue(resolve(stream), [word, value] {
    const cuuint32_t now = std::atomic_ref(*reinterpret_cast<cuuint32_t*>(word.bytes)).load();
    if (static_cast<std::int32_t>(now - value) < 0) return false;
    engine().count_holds(-1);
    return true;
  });
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  STANDIN_NEEDS_CONTEXT();
  enqueue(resolve(stream), [passed = event->passed] { return engine().has_passed(passed); });
  return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  STANDIN_NEEDS_CONTEXT();
  const auto has_returned = std::make_shared<std::atomic<bool>>(false);
  enqueue(resolve(stream), [=, has_started = false]() mutable {
    if (!std::exchange(has_started, true)) {
      std::thread([function, argument, has_returned] {
        function(argument);
        *has_returned = true;
      }).detach();
    }
    return has_returned->load();
  });
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  STANDIN_NEEDS_CONTEXT();
  if (is_on("records_fail")) return CUDA_ERROR_OUT_OF_MEMORY;
  *event = new CUevent_st{current_context()};
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  STANDIN_NEEDS_CONTEXT();
  stream = resolve(stream);
  if (stream->context != event->context) return CUDA_ERROR_INVALID_HANDLE;
  event->captured_in = is_capturing(stream) ? stream : nullptr;
  event->passed = engine().record(stream);
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  STANDIN_UNSAFE_IN_CAPTURE();
  if (event->captured_in != nullptr) {
    ruin_capture(event->captured_in);
    return CUDA_ERROR_CAPTURED_EVENT;
  }
  if (is_on("queries_fail")) return CUDA_ERROR_UNKNOWN;
  return engine().has_passed(event->passed) ? outcome_of_work() : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
  STANDIN_UNSAFE_IN_CAPTURE();
  engine().await(event->passed, "cuEventSynchronize");
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  await_driver_lock();
  delete event;
  return CUDA_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
