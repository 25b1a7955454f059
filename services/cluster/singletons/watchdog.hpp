#pragma once

#include <thread>
#include <vector>

#include "core/os/fd.hpp"
#include "services/cluster/singletons/term.hpp"

namespace ferry::detail {

/// A thread that ends terms at their deadlines. The worker cannot be relied on for that: user code
/// may block it while the singleton goes on running elsewhere.
class Watchdog : Immovable {
 public:
  static Result<std::unique_ptr<Watchdog>> start();
  explicit Watchdog(Fd timer) noexcept : timer_(std::move(timer)) {}
  ~Watchdog();

  /// Any thread. It keeps the term until that is over.
  void add(std::shared_ptr<Term> term);

 private:
  void run();
  void wake_at(BootClock::Time time) const noexcept;

  const Fd timer_;
  std::thread thread_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Term>> terms_;
  bool stopping_ = false;
};

}  // namespace ferry::detail
