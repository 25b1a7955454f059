#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ferry/context.hpp"

// A fixed set of workers that address each other by rank, as in MPI. docs/groups.md is the guide.

namespace ferry {
namespace detail {
class GroupState;
}

struct GroupOptions {
  /// How long to wait for a rank that has not arrived.
  Duration timeout = std::chrono::seconds(60);

  /// The port on which rank 0 waits for the others, instead of `MASTER_PORT`.
  std::optional<std::uint16_t> port = {};
};

/// One member's view of N workers with the ranks 0 to N - 1. Two members connect when one of them
/// first needs the other, and operations wait for that in order. Errors name the rank, and a member
/// that has died fails what waits on it. Every call works from any thread.
///
/// A member's connections are its worker's too, so `Worker::recv` and handlers see its messages.
class Group {
 public:
  /// Finds the others through the launcher: `RANK`, `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT`,
  /// or else PMIx. Every process calls it, and ranks that do not are named in a `timed_out`.
  /// Cancelling ends this side's wait, but the others may already count it as a member.
  static Future<Group> join(const Worker& worker, const GroupOptions& options = {});

  /// Forms a group from addresses that the application has exchanged, in rank order. If several
  /// groups have the same addresses, every member must create them in the same order.
  static Future<Group> from_addresses(const Worker& worker, int rank,
                                      std::vector<WorkerAddress> addresses,
                                      const GroupOptions& options = {});

  /// For tests: every member of a new group, each on a new worker of `context`. It blocks.
  static Result<std::vector<Group>> local(const Context& context, int size);

  Group(Group&&) noexcept = default;
  Group& operator=(Group other) noexcept {
    state_.swap(other.state_);
    return *this;
  }

  /// Closes in the background.
  ~Group();

  [[nodiscard]] int rank() const noexcept;
  [[nodiscard]] int size() const noexcept;
  [[nodiscard]] Worker worker() const;

  /// As on `Endpoint`. A member may also name itself.
  Future<void, SendError<Buffer>> send(int rank, Tag tag, Buffer data) const;
  Future<void, SendError<Bytes>> send(int rank, Tag tag, Bytes data) const;
  Future<void> send_copy(int rank, Tag tag, ByteSpan data) const;
  Future<Message> recv(int rank, const TagPattern& pattern) const;
  Future<Filled, RecvError> recv_into(int rank, const TagPattern& pattern, Buffer buffer) const;

  template <WireSafe T>
  Future<void> send_value(int rank, Tag tag, const T& value) const {
    return send_copy(rank, tag, std::as_bytes(std::span(&value, 1)));
  }
  template <WireSafe T>
  Future<T> recv_value(int rank, const TagPattern& pattern) const {
    return detail::decode_as<T>(recv(rank, pattern));
  }

  /// The connection to a member, for everything else.
  Future<Endpoint> endpoint(int rank) const;

  /// The member behind the sender of a message, if it is one.
  [[nodiscard]] std::optional<int> rank_of(const Endpoint& sender) const;

  /// Done when every member has called it as many times. A call counts even if it is cancelled.
  Future<void> barrier() const;

  /// Delivers everything sent earlier, also to members that are not connected yet, and closes the
  /// connections. Await it before the context shuts down, which does not wait for new connections.
  Future<void> close() &&;

 private:
  friend detail::Access;

  explicit Group(std::shared_ptr<detail::GroupState> state) noexcept : state_(std::move(state)) {}

  std::shared_ptr<detail::GroupState> state_;
};

}  // namespace ferry
