// `Group`'s collectives, except for `all_to_all`.

#include <algorithm>

#include "core/memory/fields.hpp"
#include "protocol/collective/small_reduction.hpp"
#include "services/group/collective/array_operand.hpp"
#include "services/group/collective/direct.hpp"
#include "services/group/collective/operation.hpp"
#include "services/group/version_1_barrier.hpp"

namespace ferry {
namespace detail {
namespace {

class BarrierOperand : public Operand {
 public:
  [[nodiscard]] CollectiveKind kind() const noexcept override { return CollectiveKind::barrier; }

  Result<void> summarize(const GroupState& group, Summary& summary) override {
    return summary.start(group.rank, {kind()}, {}, Summary::Data());
  }
  Result<void> take_data(const GroupState& /*group*/, const Summary& /*summary*/) override {
    return {};
  }
  Result<std::unique_ptr<Pipeline>> make_pipeline(GroupState& /*group*/, const Summary& /*summary*/,
                                                  Tag /*tag*/) override {
    return Error(Errc::protocol_error, "a peer has announced data for a barrier");
  }

 protected:
  ~BarrierOperand() = default;
};

class BarrierOperation final : public CollectiveOperation<void, Error, BarrierOperand> {
 public:
  using CollectiveOperation::CollectiveOperation;

  void finish(const Result<void>& outcome, bool /*memory_is_free*/) noexcept override {
    complete(outcome);
  }
};

/// `T` is `Buffer` or `Tensor`.
template <class T>
class ArrayOperation final : public CollectiveOperation<T, SendError<T>, ArrayOperand> {
 public:
  ArrayOperation(Executor& executor, Signature signature, T&& data)
      : ArrayOperation::CollectiveOperation(executor, signature), data_(std::move(data)) {
    this->set_input(data_);
  }

  void finish(const Result<void>& outcome, bool memory_is_free) noexcept override {
    auto& output = this->output_;
    if (!outcome) {
      output.reset();
      return this->complete(SendError<T>(outcome.error(), memory_is_free ? std::move(data_) : T()));
    }
    if (!output) return this->complete(std::move(data_));
    auto memory = Access::make<Buffer>(std::move(output->memory));
    if constexpr (std::same_as<T, Buffer>) {
      this->complete(std::move(memory));
    } else {
      this->complete(*Tensor::wrap(output->type, std::move(output->shape), std::move(memory)));
    }
  }

 private:
  T data_;
};

template <class T>
Future<T, SendError<T>> start_on_array(const std::shared_ptr<GroupState>& group,
                                       CollectiveKind kind, T& data, int root = 0,
                                       Reduction reduction = {}) {
  return start_collective<ArrayOperation<T>>(group, Signature{kind, reduction, untyped, 0, root},
                                             std::move(data));
}

/// Any thread. Whether a collective may try to run within its call.
bool can_run_directly(GroupState& group) noexcept {
  return group.worker->loop().enter() && group.collectives.is_idle() &&
         !group.butterfly_connections().empty();
}

/// Takes rounds for as long as no message has to be waited for. True if that has been all of them.
[[gnu::always_inline]] inline bool run_directly(GroupState& group, SmallReduction& reduction,
                                                Collective::Position& position) noexcept {
  const Tag tag = summary_tag(group.collectives.next_number());
  const auto& rounds = group.butterfly.rounds();
  for (std::size_t index = 0; index < rounds.size(); ++index) {
    const Butterfly::Round& round = rounds[index];
    EndpointState& peer = *group.butterfly_connections()[index];
    const auto merge = [&](Part theirs) { return reduction.try_merge(group.rank, round, theirs); };
    const bool has_sent = !round.sends || send_directly(peer, tag, reduction.message());
    if (has_sent && (!round.receives || receive_directly(peer, tag, merge))) continue;
    position = {index, has_sent, reduction.message()};
    return false;
  }
  group.collectives.count_ended();
  return true;
}

/// Goes on with an `Op` where `run_directly` has stopped.
template <class Op, class... Args>
[[gnu::noinline]] auto resume(const std::shared_ptr<GroupState>& group,
                              const Collective::Position& position, Args&&... args) {
  auto* operation = new Op(group->worker->loop(), std::forward<Args>(args)...);
  Collective::begin(group, *operation, position);
  return future_of(*operation);
}

/// What each rank tells the others in a `split`.
struct SplitEntry {
  std::int32_t color;
  std::int32_t key;
  /// The number of this split among the group's, which tells its new groups from earlier ones.
  std::uint64_t number;
};

Result<Group> group_after_split(GroupState& group, const Buffer& all) {
  std::vector<SplitEntry> entries(all.size() / sizeof(SplitEntry));
  copy_bytes(reinterpret_cast<std::byte*>(entries.data()), all.bytes());
  const auto entry_of = [&entries](int rank) { return entries[static_cast<std::size_t>(rank)]; };
  std::vector<int> ranks;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (rank == group.rank || entry_of(rank).color == entry_of(group.rank).color)
      ranks.push_back(rank);
  }
  std::ranges::sort(ranks, {}, [&](int rank) { return std::pair(entry_of(rank).key, rank); });
  return group.make_subgroup(ranks, fmt::format("split {}", entries.front().number));
}

}  // namespace
}  // namespace detail

using detail::CollectiveKind;
using detail::start_on_array;

Future<void> Group::barrier() const {
  using namespace detail;
  GroupState& group = live(state_, "Group");
  if (group.version_1_rank) return start_version_1_barrier(group);
  if (!can_run_directly(group)) return start_collective<BarrierOperation>(state_);
  SmallReduction nothing(group.rank, {CollectiveKind::barrier}, {}, {}, nullptr);
  Collective::Position position;
  if (!run_directly(group, nothing, position)) return resume<BarrierOperation>(state_, position);
  return ready_future<void>(group.worker->loop());
}

Future<Buffer, SendError<Buffer>> Group::broadcast(int root, Buffer data) const {
  return start_on_array(state_, CollectiveKind::broadcast, data, root);
}

Future<Tensor, SendError<Tensor>> Group::broadcast(int root, Tensor data) const {
  return start_on_array(state_, CollectiveKind::broadcast, data, root);
}

Future<Tensor, SendError<Tensor>> Group::all_reduce(Tensor data, Reduction reduction) const {
  using namespace detail;
  GroupState& group = live(state_, "Group");
  const Slice& memory = Access::state(data.buffer());
  const Reducer reducer = reducer_for(data.type(), reduction);
  if (memory.bytes.size() > Summary::capacity(1) || memory.via_gpu() || reducer == nullptr ||
      !can_run_directly(group))
    return start_on_array(state_, CollectiveKind::all_reduce, data, 0, reduction);

  const Signature signature{CollectiveKind::all_reduce, reduction, data.type()};
  SmallReduction sum(group.rank, signature, data.shape(), memory.bytes, reducer);
  Collective::Position position;
  if (!run_directly(group, sum, position))
    return resume<ArrayOperation<Tensor>>(state_, position, signature, std::move(data));
  copy_bytes(memory.bytes.data(), sum.data());
  return ready_future<Tensor, SendError<Tensor>>(group.worker->loop(), std::move(data));
}

Future<Tensor, SendError<Tensor>> Group::reduce(int root, Tensor data, Reduction reduction) const {
  return start_on_array(state_, CollectiveKind::reduce, data, root, reduction);
}

Future<Tensor, SendError<Tensor>> Group::reduce_scatter(Tensor data, Reduction reduction) const {
  return start_on_array(state_, CollectiveKind::reduce_scatter, data, 0, reduction);
}

Future<Buffer, SendError<Buffer>> Group::all_gather(Buffer part) const {
  return start_on_array(state_, CollectiveKind::all_gather, part);
}

Future<Tensor, SendError<Tensor>> Group::all_gather(Tensor part) const {
  return start_on_array(state_, CollectiveKind::all_gather, part);
}

Future<Buffer, SendError<Buffer>> Group::gather(int root, Buffer part) const {
  return start_on_array(state_, CollectiveKind::gather, part, root);
}

Future<Tensor, SendError<Tensor>> Group::gather(int root, Tensor part) const {
  return start_on_array(state_, CollectiveKind::gather, part, root);
}

Future<Buffer, SendError<Buffer>> Group::scatter(int root, Buffer data) const {
  return start_on_array(state_, CollectiveKind::scatter, data, root);
}

Future<Tensor, SendError<Tensor>> Group::scatter(int root, Tensor data) const {
  return start_on_array(state_, CollectiveKind::scatter, data, root);
}

Future<Group> Group::split(int color, int key) const {
  const detail::SplitEntry entry{color, key, detail::live(state_, "Group").splits++};
  Buffer own = Buffer::copy_of(detail::bytes_of(entry));
  return start_on_array(state_, CollectiveKind::split, own)
      .then([group = state_](const Result<Buffer, SendError<Buffer>>& all) -> Result<Group> {
        if (!all) return Error(all.error());
        return detail::group_after_split(*group, *all);
      });
}

Future<Group> Group::shrink() const {
  return detail::Shrinking::start(detail::live(state_, "Group").shared_from_this());
}

}  // namespace ferry
