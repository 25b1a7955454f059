#pragma once

#include "services/group/collective/operand.hpp"

namespace ferry::detail {

/// One rank's part in one collective. It merges summaries with its peers, and then runs a pipeline
/// if the data was too large for them. It deletes itself when it has ended, which may be after its
/// future has. Calls are for the worker's thread.
///
/// A send or a receive can run the worker's inbox, so calls from outside only take note and
/// schedule it.
class Collective final : public Job, public ListNode<Collective>, public Pooled {
 public:
  /// How far a `SmallReduction` has come.
  struct Position {
    std::size_t round = 0;
    bool has_sent = false;  ///< In that round.
    Summary::Data message;  ///< Empty if there has been none.
  };

  static void begin(std::shared_ptr<GroupState> group, Operand& operand, const Position& position);

  /// For a task that is about to await it. See `OperationBase::try_finish`.
  void poll() noexcept;

  /// Ends the caller's wait with `reason`. Unless it is a barrier, that breaks the group.
  void cancel(const Error& reason) noexcept;

  /// Its name and what it waits for, as the subject of a sentence.
  [[nodiscard]] std::string subject() const;
  [[nodiscard]] std::string awaited() const;

  [[nodiscard]] std::uint64_t number() const noexcept { return number_; }
  [[nodiscard]] bool has_started() const noexcept { return started_; }
  [[nodiscard]] std::optional<TimePoint> deadline() const noexcept { return deadline_; }

  void run() noexcept override;

 private:
  /// The peer's summary in one round.
  struct Awaited final : Watch, ListNode<Awaited>, Pooled {
    explicit Awaited(Collective& its_owner) noexcept : owner(its_owner) {}
    ~Awaited() override { unwatch(); }
    void run() noexcept override;

    Collective& owner;
    Future<Message> receive;  ///< Consumed when it has ended.
    Buffer message;
  };

  struct Sending final : Watch {
    explicit Sending(Collective& its_owner) noexcept : owner(its_owner) {}
    void run() noexcept override { owner.run(); }

    Collective& owner;
    Future<void> send;
  };

  Collective(std::shared_ptr<GroupState> group, Operand& operand) noexcept;
  ~Collective() override;

  [[nodiscard]] bool is_needed_by_nobody() const noexcept;
  bool merge_summaries();
  bool send_summary(const Butterfly::Round& round);
  void start_deadline();
  void post_receives();
  void take(Awaited& next);
  bool has_sent();
  void conclude_summaries();
  void run_pipeline();
  void stop(const Error& error);
  void release_operand(const Result<void>& outcome, bool memory_is_free = true) noexcept;
  void end(const Result<void>& outcome) noexcept;

  std::shared_ptr<GroupState> group_;
  Operand* operand_;  ///< Null once its future is complete.
  const CollectiveKind kind_;
  std::uint64_t number_ = 0;
  std::optional<TimePoint> deadline_;
  Summary summary_;
  std::size_t round_ = 0;
  bool started_ = false;
  bool sent_in_round_ = false;
  /// It has failed here, and waits to be told that the group is broken.
  bool stopped_ = false;
  List<Awaited> awaited_;
  Sending sending_{*this};
  std::unique_ptr<Pipeline> pipeline_;
  std::optional<Error> cancelled_;
};

}  // namespace ferry::detail
