#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "ferry/detail/operation.hpp"
#include "ferry/message.hpp"

// What is inside a future: an operation, or the value of a send or a receive that needed none.

namespace ferry::detail {

class WorkerState;

/// Where a received message goes back to if nobody takes it.
struct Receipt {
  WorkerState* worker;
  std::uint64_t source;
  std::uint64_t order;
};

/// A received message that a future holds itself. It owns one reference to its storage.
class HeldMessage {
 public:
  HeldMessage() = default;
  HeldMessage(const HeldMessage&) = delete;

  [[gnu::always_inline]] void set(Tag tag, Buffer&& buffer, std::size_t size,
                                  const Receipt& receipt) noexcept {
    Slice& memory = Access::state(buffer);
    tag_ = std::bit_cast<TagWords>(tag);
    storage_ = memory.storage.release();
    data_ = memory.bytes.data();
    capacity_ = memory.bytes.size();
    size_ = size;
    receipt_ = receipt;
  }

  [[gnu::always_inline]] void take_over(const HeldMessage& other) noexcept {
    set(other.tag(), other.take_buffer(), other.size(), other.receipt());
  }

  [[nodiscard]] Tag tag() const noexcept {
    return std::bit_cast<Tag>(TagWords{load(tag_[0]), load(tag_[1])});
  }
  [[nodiscard]] std::size_t size() const noexcept { return load(size_); }
  [[nodiscard]] Receipt receipt() const noexcept {
    return {load(receipt_.worker), load(receipt_.source), load(receipt_.order)};
  }
  /// Only once.
  [[nodiscard]] [[gnu::always_inline]] Buffer take_buffer() const noexcept {
    return Access::make<Buffer>(
        Slice(Ref<Storage>::adopt(load(storage_)), {load(data_), load(capacity_)}));
  }

 private:
  using TagWords = std::array<std::uint64_t, 2>;

  /// Reads one word by itself. The compiler would read neighbours with one wide load, which stalls
  /// the processor when they have only just been stored one by one.
  template <class Word>
  static Word load(const Word& word) noexcept {
    return static_cast<const volatile Word&>(word);
  }

  TagWords tag_;
  Storage* storage_;
  std::byte* data_;
  std::size_t capacity_;
  std::size_t size_;
  Receipt receipt_;
};

/// What a future can hold in place of an operation. Most kinds of future can hold nothing. `take`
/// is called at most once.
template <class T, class E>
struct Held {};

template <class E>
struct Held<void, E> {
  void set() noexcept {}
  void take_over(const Held& /*other*/) noexcept {}
  Result<void, E> take() noexcept { return {}; }
};

template <>
struct Held<Message, Error> : HeldMessage {
  Result<Message> take() noexcept { return Result<Message>(std::in_place, tag(), take_buffer()); }
};

template <>
struct Held<Filled, RecvError> : HeldMessage {
  Result<Filled, RecvError> take() noexcept {
    return Result<Filled, RecvError>(std::in_place, tag(), size(), take_buffer());
  }
};

/// Any thread. These make the finished operation that would have given `held`.
Operation<Message>* operation_for(Executor& executor, Held<Message, Error>& held);
Operation<Filled, RecvError>* operation_for(Executor& executor, Held<Filled, RecvError>& held);

template <class E>
Operation<void, E>* operation_for(Executor& executor, Held<void, E>& /*held*/) {
  auto* operation = new Operation<void, E>(executor);
  operation->complete();
  return operation;
}

/// Awaiting or waiting for a held value only moves it out. Any other use, such as `then` or
/// dropping a message, first turns it into an operation, so those have no second implementation.
template <class T, class E>
class FutureState {
  static constexpr bool can_hold = requires(Held<T, E>& held) { held.take(); };

 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): that would have `Future{}` zero `held_`.
  FutureState() noexcept {}
  explicit FutureState(Operation<T, E>* operation) noexcept : operation_(operation) {}
  FutureState(FutureState&& other) noexcept { take_over(other); }
  FutureState& operator=(FutureState&& other) noexcept {
    if (this == &other) return *this;
    // Dropping can run the application's destructors, so it comes last.
    Operation<T, E>* dropped = give_up();
    take_over(other);
    if (dropped != nullptr) dropped->abandon();
    return *this;
  }
  [[gnu::always_inline]] ~FutureState() {
    if (Operation<T, E>* dropped = give_up()) dropped->abandon();
  }

  /// Only for an empty state. The arguments are for `Held::set`.
  template <class... Fields>
  [[gnu::always_inline]] void hold(Executor& executor, Fields&&... fields) noexcept {
    held_.set(std::forward<Fields>(fields)...);
    executor.retain();
    holder_ = &executor;
  }

  [[nodiscard]] bool holds() const noexcept { return can_hold && holder_ != nullptr; }
  [[nodiscard]] bool valid() const noexcept { return holds() || operation_ != nullptr; }
  [[nodiscard]] [[gnu::always_inline]] bool ready() const noexcept {
    return holds() || live(operation_, "Future").done();
  }

  Operation<T, E>& operation() noexcept {
    if (holds()) make_operation();
    return live(operation_, "Future");
  }

  /// Only when it is ready. Leaves it empty.
  [[gnu::always_inline]] Result<T, E> take() noexcept {
    if constexpr (can_hold) {
      if (holds()) [[likely]] {
        return take_held();
      }
    }
    const auto finished = Ref<Operation<T, E>>::adopt(std::exchange(operation_, nullptr));
    return std::move(finished->outcome());
  }

 private:
  [[gnu::always_inline]] Result<T, E> take_held() noexcept {
    const auto executor = Ref<Executor>::adopt(std::exchange(holder_, nullptr));
    return held_.take();
  }

  [[gnu::always_inline]] void take_over(FutureState& other) noexcept {
    operation_ = std::exchange(other.operation_, nullptr);
    if (!other.holds()) return;
    holder_ = std::exchange(other.holder_, nullptr);
    if constexpr (can_hold) held_.take_over(other.held_);
  }

  /// Leaves it empty, and returns the operation to abandon, if any.
  [[gnu::always_inline]] Operation<T, E>* give_up() noexcept {
    if (!valid()) return nullptr;
    if (holds()) std::is_void_v<T> ? std::exchange(holder_, nullptr)->release() : make_operation();
    return std::exchange(operation_, nullptr);
  }

  [[gnu::noinline]] void make_operation() noexcept {
    if constexpr (can_hold) {
      const auto executor = Ref<Executor>::adopt(std::exchange(holder_, nullptr));
      operation_ = operation_for(*executor, held_);
    }
  }

  Operation<T, E>* operation_ = nullptr;
  Executor* holder_ = nullptr;  ///< While `held_` is in use: its executor, with a reference.
  [[no_unique_address]] Held<T, E> held_;
};

}  // namespace ferry::detail
