#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

namespace ferry::python {

/// The operations that have ended, of those that one Python thread waits for. Workers add their
/// tokens from any thread, without the GIL. Each operation is added at most once.
class Completions {
 public:
  using Token = std::uint64_t;

  Completions();
  Completions(const Completions&) = delete;
  ~Completions();

  /// Readable when there are tokens to take.
  [[nodiscard]] int descriptor() const noexcept { return descriptor_; }
  [[nodiscard]] bool empty() const noexcept { return empty_; }

  void add(Token token);
  [[nodiscard]] std::vector<Token> take();

  /// Between these, the waiting thread is awake and `add` makes no system call. `resume_signals`
  /// makes up for that if tokens are left.
  void pause_signals();
  void resume_signals();

 private:
  void signal();

  int descriptor_;
  std::mutex mutex_;
  std::vector<Token> tokens_;
  std::atomic<bool> empty_ = true;
  bool signalled_ = false;
  bool paused_ = false;
};

}  // namespace ferry::python
