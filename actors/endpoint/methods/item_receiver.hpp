#pragma once

#include "actors/endpoint/active/call.hpp"
#include "actors/endpoint/state.hpp"
#include "ferry/detail/calling.hpp"

namespace ferry::detail {

/// The receiving end of a call's stream. Its messages wait in the mailbox, within the budgets, and
/// it takes one whenever the reader has used up the last. Calls are for the loop's thread, but for
/// those of `ItemSource`.
///
/// If a message is lost, the reader gets the items before it and then the call's failure. That
/// always follows, because the sender learns of the loss or the connection has ended.
class ItemReceiver final : public typed::ItemSource,
                           public std::enable_shared_from_this<ItemReceiver>,
                           Timer {
 public:
  /// Any thread. It lives at least until `reader` has been dropped.
  static std::shared_ptr<ItemReceiver> create(EndpointState& endpoint, Tag method, CallSide side,
                                              typed::ReaderState& reader);
  ItemReceiver(EndpointState& endpoint, Tag method, CallSide side);

  void open(std::uint64_t id);

  /// For a stream of replies, before the reader is handed out. It cancels the call by dropping
  /// this.
  void own(Future<typed::EncodedReply> call) noexcept { call_ = std::move(call); }

  /// With the number of the stream's messages, if a stream of replies has ended well.
  void on_call_ended(const Result<std::uint64_t>& outcome) noexcept;

  Future<void> refill(bool alone) override;
  Error reject(const Error& reason) noexcept override;

 private:
  class Refill;

  [[nodiscard]] bool is_of_requests() const noexcept { return side_ == CallSide::handler; }
  [[nodiscard]] bool has_all() const noexcept {
    return outcome_ && *outcome_ && **outcome_ == messages_;
  }

  void begin(Refill& refill, bool alone) noexcept;
  void accept(const Envelope& envelope, Buffer header, Buffer payload) noexcept;
  void on_receive_failed(const Error& error) noexcept;
  void conclude() noexcept;
  void settle(const Result<void>& ending) noexcept;
  void grant() noexcept;
  void close() noexcept;
  void on_unused() noexcept override;
  void expire() noexcept override;

  const std::shared_ptr<EndpointState> endpoint_;
  const Tag method_;
  const CallSide side_;
  /// An endpoint with no handle left discards its streams' messages once it has ended.
  std::optional<Endpoint> handle_;
  std::shared_ptr<ItemReceiver> self_;  ///< The reader's reference.
  Future<typed::EncodedReply> call_;
  Tag tag_;

  Refill* waiting_ = nullptr;
  std::optional<Result<std::uint64_t>> outcome_;  ///< The call's.
  std::optional<Error> loss_;
  std::uint64_t messages_ = 0;
  std::uint64_t taken_ = 0;     ///< Their cost.
  std::uint64_t reported_ = 0;  ///< `taken_`, at the last grant.
  bool has_end_ = false;        ///< The last message of a stream of requests has come.
  bool closed_ = false;
};

}  // namespace ferry::detail
