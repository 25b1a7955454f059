#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>
#include <optional>

#include "ferry/worker.hpp"
#include "python/native/module.hpp"
#include "python/native/operation.hpp"
#include "python/native/pin.hpp"

namespace ferry::python {
namespace {

using namespace std::chrono_literals;
using Steady = std::chrono::steady_clock;

/// Runs one Python thread's local worker, if it has one, and collects what that thread waits for.
class Driver {
 public:
  [[nodiscard]] int descriptor() const noexcept { return completions_->descriptor(); }

  /// Returns the worker's descriptor.
  int drive(const Worker& worker, nb::handle spin_seconds) {
    const int descriptor = value_of(worker.event_fd());
    worker_ = worker.clone();
    spin_time_ = duration_of(spin_seconds, "the time to spin").get();
    return descriptor;
  }

  /// A worker that has stopped no longer clears its descriptor.
  [[nodiscard]] bool has_stopped() const noexcept { return has_stopped_; }

  void watch(Operation& operation, Completions::Token token) const {
    operation.watch(completions_, token);
  }

  /// Runs the worker until it is idle, and gives the tokens of the operations that have ended.
  std::vector<Completions::Token> progress() {
    completions_->pause_signals();
    without_gil([this] {
      const auto start = Steady::now();
      while (turn()) {
        if (Steady::now() - start > (completions_->empty() ? longest_batch : longest_delay)) break;
      }
      return true;
    });
    auto tokens = completions_->take();
    completions_->resume_signals();
    release_unpinned();
    return tokens;
  }

  /// For an operation of the local worker, when the event loop has nothing else to do. Polling for
  /// a moment is far quicker than sleeping in the loop. Returns whether the operation has ended.
  bool spin(const Operation& operation) {
    if (spin_time_ == 0ns) return false;
    if (spins_to_skip_ > 0) return --spins_to_skip_, false;
    const auto start = Steady::now();
    completions_->pause_signals();
    const bool ended = without_gil([&] {
      while (!operation.ready() && completions_->empty() && Steady::now() - start < spin_time_)
        turn();
      return operation.ready();
    });
    completions_->resume_signals();
    // Where answers come late, as from a peer in this very loop, spinning becomes rare.
    if (ended) {
      backoff_ = 0;
    } else if (completions_->empty()) {
      spins_to_skip_ = std::exchange(backoff_, std::min(2 * backoff_ + 1, most_skipped));
    }
    cost_ += static_cast<int>((Steady::now() - start) / time_per_cost);
    return ended;
  }

  /// For each await that need not suspend. True if the event loop should have a turn all the same,
  /// so that a busy task starves neither the others nor its own timeout.
  bool must_yield() noexcept {
    if (++cost_ < cost_per_yield) return false;
    cost_ = 0;
    return true;
  }

 private:
  /// Getting the GIL back can take another thread's whole time slice, so batches are long.
  static constexpr auto longest_batch = 2ms;
  static constexpr auto longest_delay = 50us;
  static constexpr int most_skipped = 255;
  static constexpr int cost_per_yield = 256;
  static constexpr auto time_per_cost = 2us;

  bool turn() noexcept {
    if (!worker_) return false;
    const auto work = worker_->progress();
    has_stopped_ = work == Errc::closed;
    return work && *work > 0;
  }

  std::shared_ptr<Completions> completions_ = std::make_shared<Completions>();
  std::optional<Worker> worker_;
  std::chrono::nanoseconds spin_time_{0};
  int spins_to_skip_ = 0;
  int backoff_ = 0;
  int cost_ = 0;
  bool has_stopped_ = false;
};

}  // namespace

void bind_driver(nb::module_& module) {
  nb::class_<Driver>(module, "Driver")
      .def(nb::init<>())
      .def("descriptor", &Driver::descriptor)
      .def("drive", &Driver::drive)
      .def("has_stopped", &Driver::has_stopped)
      .def("watch", &Driver::watch)
      .def("progress", &Driver::progress)
      .def("spin", &Driver::spin)
      .def("must_yield", &Driver::must_yield);
}

}  // namespace ferry::python
