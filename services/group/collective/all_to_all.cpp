// `Group::all_to_all`. Small parts travel in the summaries, and are passed on by the ranks between.
// Otherwise each part goes straight to its rank, as a tensor, which tells the receiver its size.

#include <algorithm>
#include <set>

#include "services/group/collective/operation.hpp"
#include "services/group/deferred_call.hpp"

namespace ferry {
namespace detail {
namespace {

/// A second owner of a part's memory, so that the part can be given back after a failure.
Tensor shared_tensor(const Tensor& part) {
  return *Tensor::wrap(part.type(), part.shape(),
                       Access::make<Buffer>(Access::state(part.buffer())));
}

class PairwisePipeline final : public Pipeline {
 public:
  PairwisePipeline(GroupState& group, Tag tag, std::vector<Tensor>& parts,
                   std::vector<Tensor>& received)
      : Pipeline(pairwise_schedule(group.rank, group.size())),
        group_(group),
        tag_(tag),
        parts_(parts),
        received_(received) {}

 private:
  Future<void> send(const Step& step) override {
    using Failure = SendError<Tensor>;
    auto call = [tag = tag_, part = shared_tensor(parts_[static_cast<std::size_t>(step.peer)])](
                    const Result<const Endpoint*>& connection, Executor& executor) mutable {
      return connection ? (*connection)->send_tensor(tag, std::move(part))
                        : ready_future<void, Failure>(executor, Failure(connection.error()));
    };
    return with_member<void, Failure>(group_, step.peer, false, std::move(call))
        .then([](Result<void, Failure> sent) { return Result<void>(std::move(sent)); });
  }

  Future<void> receive(const Step& step, std::size_t /*slot*/) override {
    const auto from = static_cast<std::size_t>(step.peer);
    const auto call = [tag = tag_, device = parts_[from].device()](
                          const Result<const Endpoint*>& connection, Executor& executor) {
      return connection ? (*connection)->recv_tensor(tag, {}, device)
                        : ready_future<Tensor>(executor, connection.error());
    };
    return with_member<Tensor, Error>(group_, step.peer, false, call)
        .then([&place = received_[from]](Result<Tensor> part) -> Result<void> {
          FERRY_TRY(place, std::move(part));
          return {};
        });
  }

  GroupState& group_;
  Tag tag_;
  std::vector<Tensor>& parts_;
  std::vector<Tensor>& received_;
};

class PartsOperand : public Operand {
 public:
  [[nodiscard]] CollectiveKind kind() const noexcept override { return CollectiveKind::all_to_all; }

  Result<void> summarize(const GroupState& group, Summary& summary) override {
    if (std::ssize(parts_) != group.size()) {
      return make_error(Errc::invalid_argument, "there are {} parts for {} ranks", parts_.size(),
                        group.size());
    }
    own_ = static_cast<std::size_t>(group.rank);
    received_.resize(parts_.size());
    const Signature signature{kind(), {}, are_tensors_ ? ElementType::uint8 : untyped};
    std::vector<Summary::AddressedPart> leaving;
    leaving.reserve(parts_.size());
    std::size_t total = 0;
    for (int rank = 0; rank < group.size(); ++rank) {
      if (rank == group.rank) continue;
      const Tensor& part = parts_[static_cast<std::size_t>(rank)];
      total += part.buffer().size();
      if (total > Summary::capacity(parts_.size()) || Access::state(part.buffer()).via_gpu())
        return summary.start(group.rank, signature, {}, std::nullopt);
      leaving.push_back({group.rank, rank, part.type(), part.shape(), part.bytes()});
    }
    return summary.start_with_parts(group.rank, signature, leaving);
  }

  Result<void> take_data(const GroupState& group, const Summary& summary) override {
    FERRY_TRY(auto arrived, summary.parts());
    std::set<int> senders{group.rank};
    const auto is_stray = [&](const Summary::AddressedPart& part) {
      return part.to != group.rank || part.from < 0 || part.from >= group.size() ||
             !senders.insert(part.from).second;
    };
    if (std::ssize(arrived) + 1 != group.size() || std::ranges::any_of(arrived, is_stray))
      return Error(Errc::protocol_error, "an all_to_all has brought the wrong parts");
    for (Summary::AddressedPart& part : arrived) {
      FERRY_TRY(Buffer copy, try_copy_of(part.data));
      FERRY_TRY(received_[static_cast<std::size_t>(part.from)],
                Tensor::wrap(part.type, std::move(part.shape), std::move(copy)));
    }
    return {};
  }

  Result<std::unique_ptr<Pipeline>> make_pipeline(GroupState& group, const Summary& /*summary*/,
                                                  Tag tag) override {
    return std::make_unique<PairwisePipeline>(group, tag, parts_, received_);
  }

 protected:
  PartsOperand(std::vector<Tensor> parts, bool are_tensors) noexcept
      : parts_(std::move(parts)), are_tensors_(are_tensors) {}
  ~PartsOperand() = default;

  std::vector<Tensor> parts_;
  std::vector<Tensor> received_;
  std::size_t own_ = 0;

 private:
  bool are_tensors_;
};

template <class T>
class AllToAllOperation final
    : public CollectiveOperation<std::vector<T>, SendError<std::vector<T>>, PartsOperand> {
 public:
  AllToAllOperation(Executor& executor, std::vector<Tensor> parts)
      : AllToAllOperation::CollectiveOperation(executor, std::move(parts),
                                               std::same_as<T, Tensor>) {}

  // Nothing writes the caller's parts, so they can always be given back.
  void finish(const Result<void>& outcome, bool /*memory_is_free*/) noexcept override {
    if (!outcome)
      return this->complete(SendError<std::vector<T>>(outcome.error(), unwrap(this->parts_)));
    this->received_[this->own_] = std::move(this->parts_[this->own_]);
    this->complete(unwrap(this->received_));
  }

 private:
  static std::vector<T> unwrap(std::vector<Tensor>& tensors) {
    if constexpr (std::same_as<T, Tensor>) {
      return std::move(tensors);
    } else {
      std::vector<Buffer> buffers;
      buffers.reserve(tensors.size());
      for (Tensor& tensor : tensors) buffers.push_back(std::move(tensor).into_buffer());
      return buffers;
    }
  }
};

}  // namespace
}  // namespace detail

Future<std::vector<Buffer>, SendError<std::vector<Buffer>>> Group::all_to_all(
    std::vector<Buffer> parts) const {
  std::vector<Tensor> tensors;
  tensors.reserve(parts.size());
  for (Buffer& part : parts) {
    Shape shape{static_cast<std::int64_t>(part.size())};
    tensors.push_back(*Tensor::wrap(ElementType::uint8, std::move(shape), std::move(part)));
  }
  return detail::start_collective<detail::AllToAllOperation<Buffer>>(state_, std::move(tensors));
}

Future<std::vector<Tensor>, SendError<std::vector<Tensor>>> Group::all_to_all(
    std::vector<Tensor> parts) const {
  return detail::start_collective<detail::AllToAllOperation<Tensor>>(state_, std::move(parts));
}

}  // namespace ferry
