#pragma once

#include <memory>
#include <utility>

#include "ferry/detail/coding.hpp"
#include "ferry/detail/gcc_12.hpp"
#include "ferry/detail/item_ends.hpp"
#include "ferry/detail/lazy_future.hpp"

// The two ends of a method's stream of requests or replies. docs/calls.md is the guide.

namespace ferry {

/// Receives a stream's items, in order. Dropping a caller's reader cancels the call, and dropping a
/// handler's fails the caller's writes. One thread uses it at a time, and that may be any thread.
template <class T>
class Reader {
 public:
  /// The next item. After the last one it fails: with `end_of_stream` if all went well, and
  /// otherwise with the call's error. Cancelling or dropping the future loses no item. Only one
  /// such future may exist at a time, and a second is `invalid_argument`.
  Future<T> next() {
    auto& source = detail::live(state_, "Reader");
    const bool alone = source.add_claim();
    const bool has_item = alone && source.items.left() > 0;
    Take take{Claim(&source)};
    return detail::convert_lazily<T>(
        source.executor(), has_item ? Future<void>() : source.refill(alone), std::move(take));
  }

  /// After `next` has failed: success if that was the `end_of_stream`, and otherwise its error.
  Result<void> status() const { return status_of(detail::live(state_, "Reader")); }

 private:
  friend detail::Access;
  using Source = detail::typed::ItemSource;
  using Claim = std::unique_ptr<Source, Source::DropClaim>;

  struct Take {
    Result<T> operator()(Future<void>& refilling) const noexcept {
      if (refilling.valid()) {
        const Result<void> refilled = detail::take_result(refilling);
        if (!refilled || source->items.left() == 0) return no_item(*source, refilled);
      }
      Result<T> item = detail::typed::decode_value<T>(source->items, "item", false);
      if (!item) return source->reject(item.error());
      return item;
    }

    Claim source;
  };

  explicit Reader(detail::typed::ReaderState state) noexcept : state_(std::move(state)) {}

  detail::typed::ReaderState state_;
};

/// Sends a stream's items. A handler's stream ends when its task does. A caller must `finish` its
/// own: dropping it before that cancels the call. Calls work from any thread.
template <class T>
class Writer {
 public:
  Writer(Writer&&) noexcept = default;
  Writer& operator=(Writer other) noexcept {
    state_.swap(other.state_);
    return *this;
  }
  ~Writer() {
    if (state_) state_->on_dropped();
  }

  /// Encodes `item` before it returns, and is done when the stream's window has taken it. Until
  /// then it can be cancelled. It fails if the call has, and with `cancelled` if the other side no
  /// longer reads. If the future is dropped the write goes on, and a failure then fails the call.
  Future<void> write(const T& item) const {
    detail::typed::Encoder encoder;
    encoder.finish_with([&item](auto& out) { detail::typed::encode(out, item); });
    return detail::live(state_, "Writer").write(encoder);
  }

  template <detail::DestroyedTwice Item = T>
  [[deprecated(FERRY_DETAIL_NAME_IT_FIRST)]] Future<void> write(T&& item) const {
    return write(item);
  }

  /// Says that no item follows the earlier writes.
  void finish() const { detail::live(state_, "Writer").finish(); }

 private:
  friend detail::Access;
  explicit Writer(std::shared_ptr<detail::typed::ItemSink> state) noexcept
      : state_(std::move(state)) {}

  std::shared_ptr<detail::typed::ItemSink> state_;
};

}  // namespace ferry
