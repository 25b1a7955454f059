#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "ferry/detail/encoding.hpp"
#include "ferry/future.hpp"

// What a `Reader` and a `Writer` see of the library's two ends of a call's stream.

namespace ferry::detail::typed {

/// The library has made each end for one handle, and is told when that is dropped.
class ItemSink : Immovable {
 public:
  virtual Future<void> write(const Encoder& item) = 0;
  virtual void finish() = 0;
  virtual void on_dropped() noexcept = 0;

 protected:
  ~ItemSink() = default;
};

/// Items are decoded where their future's result is taken, which may be any thread. So each future
/// holds a claim, and only the holder of the only claim may touch the public fields.
class ItemSource : Immovable {
 public:
  struct DropClaim {
    void operator()(ItemSource* source) const noexcept { source->release(1); }
  };
  struct DropReader {
    void operator()(ItemSource* source) const noexcept { source->release(reader); }
  };

  /// For the reader. Returns whether it is the only claim.
  bool add_claim() noexcept {
    if (claims() != 0) return users_.fetch_add(1, std::memory_order_acq_rel) % reader == 0;
    // Nobody but the reader can change the count now, so this needs no locked instruction.
    users_.store(reader + 1, std::memory_order_relaxed);
    return true;
  }
  [[nodiscard]] std::uint64_t claims() const noexcept {
    return users_.load(std::memory_order_acquire) % reader;
  }

  /// For the holder of a claim. Succeeds once `items` has one, or `status` is set. A claim that was
  /// not `alone` is refused, unless the others turn out to have been dropped.
  virtual Future<void> refill(bool alone) = 0;
  /// Ends the call, because an item cannot be decoded. Returns the stream's status.
  virtual Error reject(const Error& reason) noexcept = 0;

  [[nodiscard]] Executor& executor() const noexcept { return executor_; }

  Decoder items;
  std::optional<Result<void>> status;  ///< Set when no more items will be given.
  std::optional<Error> interruption;   ///< Why the last wait for an item was given up, if it was.

 protected:
  explicit ItemSource(Executor& executor) noexcept : executor_(executor) {}
  ~ItemSource() = default;

  /// Any thread. The reader and all claims have gone.
  virtual void on_unused() noexcept = 0;

 private:
  static constexpr std::uint64_t reader = std::uint64_t{1} << 32;

  void release(std::uint64_t weight) noexcept {
    if (users_.fetch_sub(weight, std::memory_order_acq_rel) == weight) on_unused();
  }

  Executor& executor_;
  std::atomic<std::uint64_t> users_{reader};
};

using ReaderState = std::unique_ptr<ItemSource, ItemSource::DropReader>;

/// What `next` fails with, when `refill` has failed or has found no item.
Error no_item(ItemSource& source, const Result<void>& refilled);
Result<void> status_of(const ItemSource& source);

}  // namespace ferry::detail::typed
