#pragma once

#include <cstddef>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "ferry/future.hpp"

// The operation behind `when_all` and `when_any`.

namespace ferry::detail {

/// An executor that is always closed, for futures that belong to no worker.
Executor& ownerless_executor();

template <class T, class E>
std::vector<OperationBase*> operations_of(const std::vector<Future<T, E>>& futures) {
  std::vector<OperationBase*> operations;
  operations.reserve(futures.size());
  for (const auto& future : futures) operations.push_back(&operation_of(future));
  return operations;
}

template <class... Futures>
std::vector<OperationBase*> operations_of(const std::tuple<Futures...>& futures) {
  return std::apply(
      [](const auto&... each) { return std::vector<OperationBase*>{&operation_of(each)...}; },
      futures);
}

/// As `wait_for`, for a wait until `needed` more of `operations` are done.
std::string wait_for_several(const std::vector<OperationBase*>& operations, std::size_t needed,
                             const Executor& asker);

/// Waits until `needed` of some futures are ready, then completes with `Collect(futures)`. It
/// passes a request to cancel on to all of them. Dropping it drops them.
template <class Futures, class Collect, class R = std::invoke_result_t<Collect, Futures>>
class Join final : public OperationOf<R>, public Stoppable {
 public:
  static FutureOf<R> create(Futures futures, std::size_t needed, Collect collect) {
    auto operations = operations_of(futures);
    Executor* home = &ownerless_executor();
    for (const OperationBase* operation : operations) {
      home = &operation->executor();
      if (!operation->done()) break;
    }
    auto* join = new Join(*home, std::move(futures), std::move(operations), needed, collect);
    auto future = future_of(*join);
    join->start([join] { join->begin(); });
    return future;
  }

  [[nodiscard]] std::string waits_for() const override {
    return wait_for_several(operations_, needed_, this->executor());
  }

  [[nodiscard]] bool runs_elsewhere() const noexcept override {
    if (!this->executor().is_current()) return false;
    for (const OperationBase* operation : operations_) {
      if (!operation->done() && operation->runs_elsewhere()) return true;
    }
    return false;
  }

  void keep_while_running(const std::shared_ptr<void>& frames) noexcept override {
    for (OperationBase* operation : operations_) operation->keep_while_running(frames);
  }

 private:
  struct Member final : Watch {
    void run() noexcept override { join->count_down(); }
    Join* join = nullptr;
  };

  Join(Executor& home, Futures futures, std::vector<OperationBase*> operations, std::size_t needed,
       Collect collect)
      : OperationOf<R>(home),
        futures_(std::move(futures)),
        operations_(std::move(operations)),
        members_(operations_.size()),
        needed_(needed),
        collect_(collect) {}

  void begin() {
    if (needed_ == 0) return end(collect_(std::move(futures_)));
    this->executor().host_wait(*this);
    for (std::size_t index = 0; index < members_.size(); ++index) {
      members_[index].join = this;
      members_[index].watch(*operations_[index], this->executor());
    }
  }

  void count_down() {
    // After the executor has closed, this has `on_executor_close` decide again.
    if (--needed_ > 0) return linked() ? void() : this->executor().host_wait(*this);
    members_.clear();
    end(collect_(std::move(futures_)));
  }

  void on_cancel() noexcept override {
    for (OperationBase* operation : operations_) this->forward_cancel(*operation);
  }

  // Work on another thread may use the variables of the awaiting task, which must not go on yet.
  void on_executor_close() noexcept override {
    if (!runs_elsewhere()) on_abandon();
  }

  void on_abandon() noexcept override {
    members_.clear();
    operations_.clear();
    {
      const Futures dropped = std::move(futures_);
    }
    end(worker_stopped_error());
  }

  void end(AsResult<R> outcome) {
    unlink();
    this->complete(std::move(outcome));
  }

  Futures futures_;
  std::vector<OperationBase*> operations_;
  std::vector<Member> members_;
  std::size_t needed_;
  Collect collect_;
};

template <class Futures, class Collect>
auto join(Futures futures, std::size_t needed, Collect collect) {
  return Join<Futures, Collect>::create(std::move(futures), needed, collect);
}

}  // namespace ferry::detail
