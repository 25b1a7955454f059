#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <thread>

#include "tests/support/pair.hpp"

// What an application does with CUDA itself. These tests run on whichever libcuda.so.1 is found.

#define CUDA_TEXT(name) #name
#define CUDA(name, ...) ferry::testing::call_cuda<decltype(name)>(CUDA_TEXT(name), __VA_ARGS__)

namespace ferry::testing {

template <class Function, class... Args>
void call_cuda(const char* name, Args... args) {
  ok(gpu_names());
  static void* const library = ::dlopen("libcuda.so.1", RTLD_NOW);
  const CUresult result = reinterpret_cast<Function*>(::dlsym(library, name))(args...);
  if (result != CUDA_SUCCESS)
    fail_test(std::string(name) + " gave " + std::to_string(result), __FILE__, __LINE__);
}

/// Sets one of the stand-in's counters or settings, and returns what it was. Empty on a real
/// driver.
inline std::optional<std::uint64_t> standin(const char* name, std::uint64_t value = 0) {
  ok(gpu_names());
  static const auto exchange = reinterpret_cast<std::uint64_t (*)(const char*, std::uint64_t)>(
      ::dlsym(::dlopen("libcuda.so.1", RTLD_NOW), "standin_exchange"));
  return exchange != nullptr ? std::optional(exchange(name, value)) : std::nullopt;
}

/// Skips the test on a real driver.
inline bool lacks_standin() {
  if (!standin("")) skip("it needs the stand-in driver");
  return !standin("");
}

/// Checks a counter of the stand-in, which then starts again from 0.
#define CHECK_COUNT(name, condition) \
  if (const auto counted = ferry::testing::standin(name)) CHECK(*counted condition)

inline Device gpu() { return ok(Device::named("cuda:0")); }

inline CUdeviceptr address_of(const void* pointer) { return std::bit_cast<CUdeviceptr>(pointer); }

/// Makes a context current: by default the first GPU's primary one.
class InContext {
 public:
  explicit InContext(CUcontext context = nullptr) {
    if (context == nullptr) CUDA(cuDevicePrimaryCtxRetain, &context, 0);
    CUDA(cuCtxPushCurrent, context);
  }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    CUcontext left = nullptr;
    CUDA(cuCtxPopCurrent, &left);
  }
};

/// An allocation of the application's, as an RMM buffer is. Its bytes start `offset` into it.
class OwnDeviceMemory {
 public:
  static constexpr std::size_t offset = 512;

  explicit OwnDeviceMemory(std::size_t size, std::function<void()> on_freed = {})
      : size_(size), on_freed_(std::move(on_freed)) {
    const InContext current;
    CUDA(cuMemAlloc, &base_, size + offset);
  }
  OwnDeviceMemory(OwnDeviceMemory&& other) noexcept
      : base_(std::exchange(other.base_, 0)),
        size_(other.size_),
        on_freed_(std::move(other.on_freed_)) {}
  OwnDeviceMemory& operator=(OwnDeviceMemory&&) = delete;
  ~OwnDeviceMemory() {
    if (base_ == 0) return;
    const InContext current;
    CUDA(cuMemFree, base_);
    if (on_freed_) on_freed_();
  }

  [[nodiscard]] std::span<std::byte> span() const {
    return {std::bit_cast<std::byte*>(base_ + offset), size_};
  }

 private:
  CUdeviceptr base_ = 0;
  std::size_t size_;
  std::function<void()> on_freed_;
};

}  // namespace ferry::testing

template <>
struct ferry::OwnerTraits<ferry::testing::OwnDeviceMemory> {
  static std::span<std::byte> cuda_bytes(testing::OwnDeviceMemory& owner) { return owner.span(); }
};

namespace ferry::testing {

inline Result<Buffer> allocate_own_on_gpu(const Allocation& wanted) {
  return Buffer::adopt_cuda(OwnDeviceMemory(wanted.size));
}

/// Fills CUDA's memory with the pattern.
inline Buffer filled(Buffer buffer, std::uint64_t seed = 0) {
  if (buffer.empty()) return buffer;
  const Buffer contents = pattern(buffer.size(), seed);
  const InContext current;
  CUDA(cuMemcpyAsync, address_of(buffer.data()), address_of(contents.data()), buffer.size(),
       nullptr);
  CUDA(cuStreamSynchronize, nullptr);
  return buffer;
}

inline Buffer gpu_pattern(std::size_t size, std::uint64_t seed = 0) {
  return filled(ok(Buffer::allocate(size, gpu())), seed);
}

inline Buffer own_gpu_pattern(std::size_t size, std::uint64_t seed = 0,
                              std::function<void()> on_freed = {}) {
  return filled(ok(Buffer::adopt_cuda(OwnDeviceMemory(size, std::move(on_freed)))), seed);
}

/// For a buffer of any kind.
inline bool holds_pattern(const Buffer& buffer, std::size_t size, std::uint64_t seed = 0) {
  const Buffer copy = ok(buffer.copy_to(Device()));
  return has_pattern(copy.bytes(), size, seed);
}

/// A stream of the application's, in which a kernel seems to run until `open`.
class GatedStream {
 public:
  explicit GatedStream(bool closed = true) {
    // A free that has yet to run would wait for this stream, and the workers' copies for the free.
    static_cast<void>(await_gpu_releases(1s));
    const InContext current;
    CUDA(cuStreamCreateWithPriority, &stream_, CU_STREAM_NON_BLOCKING, 0);
    const auto wait = [](void* flag) { static_cast<std::atomic<bool>*>(flag)->wait(false); };
    if (closed) CUDA(cuLaunchHostFunc, stream_, +wait, &is_open_);
  }
  GatedStream(const GatedStream&) = delete;
  GatedStream& operator=(const GatedStream&) = delete;
  ~GatedStream() { finish(); }

  /// Stands for a kernel.
  void copy(void* to, const void* from, std::size_t size) const {
    const InContext current;
    CUDA(cuMemcpyAsync, address_of(to), address_of(from), size, stream_);
  }

  void open() {
    is_open_ = true;
    is_open_.notify_all();
  }
  void finish() {
    open();
    const InContext current;
    CUDA(cuStreamSynchronize, stream_);
  }

  [[nodiscard]] CudaStream get() const { return stream_; }

 private:
  std::atomic<bool> is_open_{false};
  CUstream stream_ = nullptr;
};

/// Tells when an owner has been destroyed.
class Freed {
 public:
  [[nodiscard]] std::function<void()> callback() const {
    return [flag = flag_] {
      *flag = true;
      flag->notify_all();
    };
  }
  [[nodiscard]] bool yet() const { return *flag_; }
  void await() const { flag_->wait(false); }

 private:
  std::shared_ptr<std::atomic<bool>> flag_ = std::make_shared<std::atomic<bool>>(false);
};

/// Like `each_link`, with IPC and without it in place of cross-memory attach.
inline Options each_gpu_path(const Options& more = {}) {
  if (testing_verbs()) return each_link(more);
  Options options;
  SUBCASE("CUDA IPC") { options = {{"transports", "shm"}}; }
  SUBCASE("staged over shm") { options = {{"transports", "shm"}, {"cuda_ipc", "off"}}; }
  SUBCASE("staged over tcp") { options = {{"transports", "tcp"}}; }
  options.insert(options.end(), more.begin(), more.end());
  return options;
}

inline bool uses_ipc(const Options& options) {
  return options.front().second == "shm" &&
         std::ranges::count(options, "cuda_ipc", &Options::value_type::first) == 0;
}

/// For tests that count what goes by IPC. A message whose receive comes after the grace is staged
/// instead, and on a busy machine a thread can be later than the default allows.
inline const Options::value_type long_fetch_grace{"fetch_grace", "1s"};

/// Sends every message back under its tag, by way of GPU memory.
inline void echo_through_gpu(Side& side) {
  while (auto message = side.peer().recv(any_tag, default_allocator, gpu()).wait())
    side.peer().send(message->tag, std::move(message->data)).detach();
}

}  // namespace ferry::testing
