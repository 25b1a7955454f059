#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ferry/active_message.hpp"
#include "ferry/context.hpp"
#include "ferry/probe.hpp"
#include "ferry/reduction.hpp"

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

  /// How long a collective other than `barrier` may take. `Future::timeout` shortens it for one.
  Duration collective_timeout = std::chrono::minutes(10);
};

/// One member's view of N workers with the ranks 0 to N - 1. Two members connect when one of them
/// first needs the other, and operations wait for that in order. Errors name the rank, and a member
/// that has died fails what waits on it. Every call works from any thread.
///
/// A member's connections are its worker's too, so `Worker::recv` and handlers see its messages.
class Group {
 public:
  /// Finds the others through the launcher: `RANK`, `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT`,
  /// or else PMIx, or else Slurm's variables. docs/deploying.md is the guide. Every process calls
  /// it, and ranks that do not are named in a `timed_out`.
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
  Future<void, SendError<Buffer>> send_sync(int rank, Tag tag, Buffer data) const;
  Future<void, SendError<Bytes>> send_sync(int rank, Tag tag, Bytes data) const;
  Future<void> send_copy(int rank, Tag tag, ByteSpan data) const;
  Future<void, SendError<std::vector<Buffer>>> send_frames(int rank, Tag tag,
                                                           std::vector<Buffer> frames) const;
  Future<void, SendError<std::vector<Bytes>>> send_frames(int rank, Tag tag,
                                                          std::vector<Bytes> frames) const;
  Future<void, SendError<Tensor>> send_tensor(int rank, Tag name, Tensor tensor) const;

  Future<Message> recv(int rank, const TagPattern& pattern) const;
  Future<Message> recv(int rank, const TagPattern& pattern, Allocator allocator,
                       Device device = {}) const;
  Future<Filled, RecvError> recv_into(int rank, const TagPattern& pattern, Buffer buffer) const;
  Future<Filled, RecvError> recv_exact(int rank, const TagPattern& pattern, Buffer buffer) const;
  Future<Frames> recv_frames(int rank, const TagPattern& pattern) const;
  Future<Tensor> recv_tensor(int rank, Tag name, std::optional<ElementType> type = {},
                             std::optional<Device> device = {}) const;
  Future<Probe> probe(int rank, const TagPattern& pattern) const;

  Future<void, SendError<Buffer>> am_send(int rank, Tag id, Buffer data, ByteSpan header = {},
                                          Delivery delivery = Delivery::ordered) const;
  Future<void, SendError<Bytes>> am_send(int rank, Tag id, Bytes data, ByteSpan header = {},
                                         Delivery delivery = Delivery::ordered) const;
  Future<void> am_send_copy(int rank, Tag id, ByteSpan data, ByteSpan header = {},
                            Delivery delivery = Delivery::ordered) const;
  Future<ActiveMessage> am_recv(int rank, const TagPattern& id) const;
  Future<ActiveProbe> am_probe(int rank, const TagPattern& id) const;

  template <WireSafe T>
  Future<void> send_value(int rank, Tag tag, const T& value) const {
    return send_copy(rank, tag, std::as_bytes(std::span(&value, 1)));
  }
  template <WireSafeRange Range>
  Future<void> send_values(int rank, Tag tag, const Range& values) const {
    return send_copy(rank, tag, std::as_bytes(std::span(values)));
  }
  template <WireSafe T>
  Future<T> recv_value(int rank, const TagPattern& pattern) const {
    return detail::decode_as<T>(recv(rank, pattern));
  }

  /// The connection to a member, for everything else.
  Future<Endpoint> endpoint(int rank) const;

  /// The member behind the sender of a message, if it is one.
  [[nodiscard]] std::optional<int> rank_of(const Endpoint& sender) const;

  // Collectives. Every member calls the same ones in the same order, and several may be in
  // flight. docs/collectives.md is the guide.
  //
  // A bad argument on one rank, or calls that do not match, fail the collective on every rank, and
  // the group stays usable. A rank that is lost, a timeout or a cancellation breaks the group: that
  // collective and all later ones fail on every rank, until `shrink` makes a new group. An error
  // gives the caller's memory back, possibly overwritten in part.

  /// Done when every member has called it as many times. Cancelling it or a timeout only ends this
  /// rank's wait: the call still counts.
  Future<void> barrier() const;

  /// Gives every rank the root's data, in place. A rank that passes an empty `Buffer()` or
  /// `Tensor()` gets new host memory instead.
  Future<Buffer, SendError<Buffer>> broadcast(int root, Buffer data) const;
  Future<Tensor, SendError<Tensor>> broadcast(int root, Tensor data) const;

  /// Combines all ranks' tensors element by element, in place. Every rank gets the same bits.
  Future<Tensor, SendError<Tensor>> all_reduce(Tensor data,
                                               Reduction reduction = Reduction::sum) const;

  /// The same for one number.
  template <Element T>
  Future<T> all_reduce_value(T value, Reduction reduction = Reduction::sum) const {
    const auto element = [](const Result<Tensor, SendError<Tensor>>& all) -> Result<T> {
      if (!all) return Error(all.error());
      FERRY_TRY(const auto elements, all->template view<T>());
      return elements.front();
    };
    Buffer bytes = Buffer::copy_of(std::as_bytes(std::span(&value, 1)));
    return all_reduce(*Tensor::wrap(element_type_of<T>, {}, std::move(bytes)), reduction)
        .then(element);
  }

  /// Like `all_reduce`, but only the root gets the result. The others get their tensor back, with
  /// unspecified elements.
  Future<Tensor, SendError<Tensor>> reduce(int root, Tensor data,
                                           Reduction reduction = Reduction::sum) const;

  /// Like `all_reduce`, but rank r gets only the r-th of N equal parts along the first dimension.
  /// The part shares the memory of `data`.
  Future<Tensor, SendError<Tensor>> reduce_scatter(Tensor data,
                                                   Reduction reduction = Reduction::sum) const;

  /// Gives every rank all parts in rank order, in new memory on the device of `part`. The parts
  /// have one size. Tensors are joined along their first dimension, and scalars make a vector.
  Future<Buffer, SendError<Buffer>> all_gather(Buffer part) const;
  Future<Tensor, SendError<Tensor>> all_gather(Tensor part) const;

  /// Like `all_gather`, but only the root gets the whole. The others get their part back.
  Future<Buffer, SendError<Buffer>> gather(int root, Buffer part) const;
  Future<Tensor, SendError<Tensor>> gather(int root, Tensor part) const;

  /// Gives rank r the r-th of N equal parts of the root's data; a tensor is cut along its first
  /// dimension. The others pass memory for their part, or an empty `Buffer()` or `Tensor()`.
  Future<Buffer, SendError<Buffer>> scatter(int root, Buffer data) const;
  Future<Tensor, SendError<Tensor>> scatter(int root, Tensor data) const;

  /// Sends `parts[r]` to rank r, and gives what each rank sent here, by rank. Sizes, types and
  /// shapes may all differ. What rank r sent arrives on the device of `parts[r]`.
  Future<std::vector<Buffer>, SendError<std::vector<Buffer>>> all_to_all(
      std::vector<Buffer> parts) const;
  Future<std::vector<Tensor>, SendError<std::vector<Tensor>>> all_to_all(
      std::vector<Tensor> parts) const;

  /// A collective that gives each member a new group of those with the same `color`. They are
  /// ranked by `key`, and then by their rank here.
  Future<Group> split(int color, int key = 0) const;

  /// Gives a new group of the members that are still there, in the same order. All of them call it,
  /// typically after a collective has failed. It breaks this group, if that is not broken yet.
  Future<Group> shrink() const;

  /// Delivers everything sent earlier, also to members that are not connected yet, and closes the
  /// connections. Await it before the context shuts down, which does not wait for new connections.
  Future<void> close() &&;

 private:
  friend detail::Access;

  explicit Group(std::shared_ptr<detail::GroupState> state) noexcept : state_(std::move(state)) {}

  std::shared_ptr<detail::GroupState> state_;
};

}  // namespace ferry
