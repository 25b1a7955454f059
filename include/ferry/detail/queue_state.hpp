#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <utility>

#include "ferry/detail/shared_wait.hpp"

// The state behind a `Queue`.

namespace ferry {

template <class T>
struct PushError;

namespace detail {

template <class T>
class QueueState final : public Synchronizer {
 public:
  QueueState(const Worker& worker, std::size_t capacity)
      : Synchronizer(worker), capacity_(capacity) {
    if (capacity == 0)
      ending_ = Error(Errc::invalid_argument, "a queue needs a capacity of at least 1");
  }

  Future<void, PushError<T>> push(T&& value) {
    return (new Push(*this, std::move(value)))->wait_in(pushes_);
  }

  Future<T> pop() { return (new Pop(*this))->wait_in(pops_); }

  Result<void, PushError<T>> try_push(T&& value) {
    Items held;
    held.emplace_back(std::move(value));
    std::optional<Error> refusal;
    update([&] { has_room() ? append(held) : void(refusal = ending_ ? *ending_ : full_); });
    if (held.empty()) return {};
    return PushError<T>(refusal ? *refusal : inherited_error(), std::move(held.front().value));
  }

  Result<T> try_pop() {
    Items held;
    std::optional<Error> refusal;
    update([&] { items_.empty() ? void(refusal = ending_ ? *ending_ : empty_) : take(held); });
    if (held.empty()) return refusal ? *refusal : inherited_error();
    return Result<T>(std::in_place, std::move(held.front().value));
  }

  std::size_t size() noexcept {
    std::size_t count = 0;
    update([&] { count = items_.size(); });
    return count;
  }

  void close() noexcept {
    update([&] { end("the queue is closed"); });
  }

  void add_sender() noexcept {
    update([&] { ++senders_; });
  }

  void drop_sender() noexcept {
    update([&] {
      if (--senders_ == 0) end("the queue's last sender was dropped");
    });
  }

  /// The items go at once, because they may hold promises or connections that others wait on.
  void drop_queue() noexcept {
    Items dropped;
    update([&] {
      end("the queue was dropped");
      dropped.swap(items_);
      is_dropped_ = true;
    });
  }

 private:
  struct Item {
    explicit Item(T&& pushed) : value(std::move(pushed)) {}
    T value;
    std::uint64_t order = 0;
  };
  /// Items change lists by splicing, so none of the application's code runs under the mutex.
  using Items = std::list<Item>;

  class Push final : public SharedOperation<void, PushError<T>> {
   public:
    Push(QueueState& queue, T&& value)
        : SharedOperation<void, PushError<T>>(queue, "room in a queue") {
      held.emplace_back(std::move(value));
    }

    Items held;

   private:
    void produce() noexcept override {
      const auto& failure = this->failure();
      static_cast<void>(failure ? this->store(PushError<T>(*failure, std::move(held.front().value)))
                                : this->store());
    }

    void on_drop() noexcept override {
      this->on_future_dropped();
      held.clear();
    }

    void on_unobserved() noexcept override {
      if (const auto& failure = this->failure())
        report_unobserved(this->executor(), *failure, "a push");
    }
  };

  class Pop final : public SharedOperation<T> {
   public:
    explicit Pop(QueueState& queue) : SharedOperation<T>(queue, "an item of a queue") {}

    Items held;

   private:
    void produce() noexcept override {
      const auto& failure = this->failure();
      static_cast<void>(failure ? this->store(*failure)
                                : this->store(std::in_place, std::move(held.front().value)));
    }

    void give_back() noexcept override { static_cast<QueueState&>(this->state()).put_back(held); }

    void on_drop() noexcept override {
      this->on_future_dropped();
      held.clear();
    }
  };

  // The rest runs under the mutex.

  [[nodiscard]] bool has_room() const noexcept { return !ending_ && items_.size() < capacity_; }

  void append(Items& held) noexcept {
    held.front().order = ++pushed_;
    items_.splice(items_.end(), held);
  }

  void take(Items& held) noexcept { held.splice(held.end(), items_, items_.begin()); }

  /// This may exceed the capacity, and pushes then wait for longer.
  void put_back(Items& held) noexcept {
    if (is_dropped_) return;
    auto place = items_.begin();
    while (place != items_.end() && place->order < held.front().order) ++place;
    items_.splice(place, held);
  }

  void end(const char* why) {
    if (!ending_) ending_ = Error(Errc::closed, why);
  }

  void serve() noexcept override {
    while (true) {
      if (Pop* taker = pops_.front<Pop>(); taker != nullptr && !items_.empty()) {
        take(taker->held);
        settle(*taker);
      } else if (Push* giver = pushes_.front<Push>(); giver != nullptr && has_room()) {
        append(giver->held);
        settle(*giver);
      } else {
        break;
      }
    }
    if (!ending_) return;
    const Error& ending = *ending_;
    fail_all(pushes_, ending);
    fail_all(pops_, ending);
  }

  const std::size_t capacity_;
  // Made once, so that polling allocates no error.
  const Error full_{Errc::queue_full, "the queue is full"};
  const Error empty_{Errc::not_found, "the queue is empty"};
  Items items_;
  WaitList pushes_;
  WaitList pops_;
  std::uint64_t pushed_ = 0;
  std::size_t senders_ = 0;
  std::optional<Error> ending_;
  bool is_dropped_ = false;
};

}  // namespace detail
}  // namespace ferry
