#pragma once

#include <list>
#include <vector>

#include "actors/endpoint/active/call.hpp"
#include "actors/endpoint/state.hpp"
#include "ferry/detail/item_ends.hpp"

namespace ferry::detail {

/// The sending end of a call's stream. Small items that follow each other closely share a message.
/// Calls are for the loop's thread, but for those of `ItemSink`.
class ItemSender final : public typed::ItemSink,
                         public std::enable_shared_from_this<ItemSender>,
                         Job {
 public:
  ItemSender(EndpointState& endpoint, CallSide side)
      : endpoint_(endpoint.shared_from_this()), loop_(endpoint.loop()), side_(side) {}

  /// `fail_call` ends the call, if an item cannot be sent. It must lead to `close`.
  void open(std::uint64_t id, Function<void(const Error&)> fail_call);

  /// Withdraws what has not left. Waiting and later writes fail with `reason`.
  void close(const Error& reason) noexcept;

  /// Takes no more items. Done when those that it has taken have left, with the number of messages.
  Future<std::uint64_t> drain();

  // From inside the session.
  void on_window(std::uint64_t limit) noexcept;
  void on_stop() noexcept;

  void send_batch() noexcept;

  /// The connection takes no more messages.
  void on_closing() noexcept;

  Future<void> write(const typed::Encoder& item) override;
  void finish() override;
  void on_dropped() noexcept override;

 private:
  class Write;

  /// A message that could not leave at once.
  struct Send final : Watch {
    ~Send() override { unwatch(); }
    void run() noexcept override { owner->on_sent(*this); }

    ItemSender* owner = nullptr;
    std::list<Send>::iterator place;
    Future<void> sending;
    std::uint64_t cost = 0;
  };

  [[nodiscard]] bool has_room() const noexcept {
    return sent_ + batched_ < limit_ && (sends_.empty() || endpoint_has_room());
  }
  [[nodiscard]] bool endpoint_has_room() const noexcept;
  void forget(Send& send) noexcept;
  [[gnu::always_inline]] inline bool try_write(const typed::Encoder& item) noexcept;
  bool joins_batch(std::size_t size) noexcept;
  void send_alone(const typed::Encoder& item) noexcept;
  Future<void> queue(const typed::Encoder& item);
  Future<void> refuse(const Error& reason);
  void send(Part header, const Bytes& payload) noexcept;
  void on_sent(Send& send) noexcept;
  void fail(const Error& reason) noexcept;
  void run() noexcept override;

  const std::shared_ptr<EndpointState> endpoint_;
  Loop& loop_;
  const CallSide side_;
  Tag tag_;
  Function<void(const Error&)> fail_call_;
  std::optional<Error> refusal_;

  std::uint64_t limit_ = 0;  ///< For `sent_`. A caller has none until its handler has started.
  std::uint64_t sent_ = 0;   ///< The cost of all messages.
  std::uint64_t messages_ = 0;
  std::list<Send> sends_;

  std::vector<std::byte> batch_;  ///< Has at least `batch_room_` bytes, and `batched_` are in use.
  std::size_t batched_ = 0;
  std::size_t batch_room_ = 0;  ///< 0 unless a batch is open.
  /// The room of the batch that the end of `last_turn_` cut short, if its items were coming fast.
  std::size_t room_to_resume_ = 0;
  std::uint64_t last_turn_ = 0;
  bool has_written_ = false;  ///< Since the turn began, or its task last polled for something.
  TimePoint last_batch_at_;

  List<Write> waiting_;
  /// These also count the writes that are on their way from other threads.
  std::atomic<std::uint64_t> waiting_count_{0};
  std::atomic<std::uint64_t> waiting_bytes_{0};

  List<Pending<std::uint64_t>> draining_;
  bool finished_ = false;
  bool end_sent_ = false;
};

}  // namespace ferry::detail
