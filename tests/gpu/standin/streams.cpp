#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <thread>

#include "tests/gpu/standin/standin.hpp"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
struct CUstream_st {
  struct Work {
    std::chrono::steady_clock::time_point due;
    std::function<bool()> attempt;  ///< False if the stream has to go on waiting.
  };

  CUcontext context = nullptr;
  std::deque<Work> queue;
};

struct CUevent_st {
  CUcontext context = nullptr;
  std::shared_ptr<bool> passed = std::make_shared<bool>(true);
};
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

namespace standin {
namespace {

std::atomic<bool> events_fail{false};

constexpr std::chrono::microseconds lateness{100};

/// Runs the streams' work. The newest stream goes first, so that none is in order with another.
class Engine {
 public:
  static Engine& instance() {
    static auto* const engine = new Engine;
    return *engine;
  }

  CUstream create() {
    const std::lock_guard lock(mutex_);
    return &streams_.emplace_front(CUstream_st{current_context(), {}});
  }

  /// Turns a default stream into the current context's own. Null without one.
  CUstream resolve(CUstream stream) {
    if (stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD)
      return stream;
    const std::lock_guard lock(mutex_);
    if (current_context() == nullptr) return nullptr;
    CUstream& own = defaults_[current_context()];
    if (own == nullptr) own = &streams_.emplace_front(CUstream_st{current_context(), {}});
    return own;
  }

  void add(CUstream stream, std::function<bool()> attempt) {
    const std::lock_guard lock(mutex_);
    stream->queue.push_back({std::chrono::steady_clock::now() + lateness, std::move(attempt)});
    ++queued_;
    changed_.notify_all();
  }

  std::shared_ptr<bool> record(CUstream stream) {
    auto passed = std::make_shared<bool>(false);
    add(stream, [this, passed] {
      const std::lock_guard lock(mutex_);
      changed_.notify_all();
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
        --queued_;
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
};

Engine& engine() { return Engine::instance(); }

}  // namespace
}  // namespace standin

using namespace standin;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned /*flags*/, int /*priority*/) {
  STANDIN_NEEDS_CONTEXT();
  *stream = engine().create();
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  stream = engine().resolve(stream);
  if (stream == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  *context = stream->context;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  STANDIN_NEEDS_CONTEXT();
  engine().await(engine().record(engine().resolve(stream)), "cuStreamSynchronize");
  return CUDA_SUCCESS;
}

// Pageable memory is done with on return, which means waiting for the stream.
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, std::size_t size, CUstream stream) {
  STANDIN_NEEDS_CONTEXT();
  stream = engine().resolve(stream);
  if (stream->context != current_context()) return CUDA_ERROR_INVALID_HANDLE;
  const Reached target = reach(to, size);
  const Reached source = reach(from, size);
  engine().add(stream, [target, source, size] {
    std::memmove(target.bytes, source.bytes, size);
    return true;
  });
  if (!target.allocation || !source.allocation)
    engine().await(engine().record(stream), "cuMemcpyAsync with pageable memory");
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                             unsigned flags) {
  STANDIN_NEEDS_CONTEXT();
  const Reached word = reach(address, sizeof value);
  if (!word.allocation || flags != CU_STREAM_WAIT_VALUE_GEQ) return CUDA_ERROR_INVALID_VALUE;
  engine().add(engine().resolve(stream), [word, value] {
    return std::atomic_ref(*reinterpret_cast<cuuint32_t*>(word.bytes)).load() >= value;
  });
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  STANDIN_NEEDS_CONTEXT();
  *event = new CUevent_st{current_context()};
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  STANDIN_NEEDS_CONTEXT();
  stream = engine().resolve(stream);
  if (stream->context != event->context) return CUDA_ERROR_INVALID_HANDLE;
  event->passed = engine().record(stream);
  return CUDA_SUCCESS;
}

/// Not CUDA's. While it is on, each event that has passed reports a fault of the GPU.
void standinFailEvents(bool fail) { events_fail = fail; }

CUresult cuEventQuery(CUevent event) {
  if (!engine().has_passed(event->passed)) return CUDA_ERROR_NOT_READY;
  return events_fail ? CUDA_ERROR_ECC_UNCORRECTABLE : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  engine().await(event->passed, "cuEventSynchronize");
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
