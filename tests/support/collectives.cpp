#include "tests/support/collectives.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace ferry::testing {
namespace {

using enum Collective;

/// What the ranks give to a trial, and what they must get.
class TrialData {
 public:
  TrialData(const Trial& trial, int size)
      : trial_(trial),
        size_(size),
        root_(trial.root % size),
        type_(trial.as_buffer ? ElementType::uint8 : ElementType::uint32) {
    const Collective collective = trial.collective;
    const bool whole = collective == broadcast || collective == all_reduce || collective == reduce;
    const std::size_t unit = size_of(type_) * (whole ? 1 : static_cast<std::size_t>(size));
    count_ = trial.bytes == 0 ? 0 : std::max<std::size_t>(trial.bytes / unit, 1);
  }

  [[nodiscard]] std::vector<Tensor> input(int rank) const {
    std::vector<Tensor> parts;
    if (trial_.collective == all_to_all) {
      for (int to = 0; to < size_; ++to) parts.push_back(exchanged(rank, to));
    } else if (trial_.collective != barrier) {
      parts.push_back(only_input(rank));
    }
    return parts;
  }

  [[nodiscard]] std::vector<Tensor> output(int rank) const {
    std::vector<Tensor> parts;
    if (trial_.collective == all_to_all) {
      for (int from = 0; from < size_; ++from) parts.push_back(exchanged(from, rank));
    } else if (trial_.collective != barrier) {
      parts.push_back(only_output(rank));
    }
    return parts;
  }

 private:
  static std::uint32_t weight_of(int rank) {
    const auto mixed = static_cast<std::uint32_t>(rank + 2) * 0x85ebca6bU;
    return (mixed ^ (mixed >> 13)) | 1U;
  }

  [[nodiscard]] Tensor only_input(int rank) const {
    const Collective collective = trial_.collective;
    if ((collective == broadcast || collective == scatter) && rank != root_)
      return trial_.empty_targets ? Tensor() : joined(1, count_);
    if (collective == scatter) return all_parts();
    if (collective == reduce_scatter) return weighted(weight_of(rank), 0, size_);
    return reduces(collective) ? weighted(weight_of(rank), 0, 1) : part(rank, count_);
  }

  [[nodiscard]] Tensor only_output(int rank) const {
    const Collective collective = trial_.collective;
    if (collective == all_gather || (collective == gather && rank == root_)) return all_parts();
    if (!reduces(collective)) return part(collective == broadcast ? root_ : rank, count_);
    std::uint32_t weights = 0;
    for (int each = 0; each < size_; ++each) weights += weight_of(each);
    return weighted(weights, collective == reduce_scatter ? rank : 0, 1);
  }

  /// Zeros for `parts` parts. A tensor has two dimensions where its count allows.
  [[nodiscard]] Tensor joined(int parts, std::size_t count) const {
    const std::int64_t all = parts * static_cast<std::int64_t>(count);
    const bool flat = trial_.as_buffer || count % 2 != 0;
    return ok(Tensor::allocate(type_, flat ? Shape{all} : Shape{all / 2, 2}));
  }

  [[nodiscard]] Buffer bytes_of(int number, std::size_t count) const {
    return pattern(count * size_of(type_),
                   (std::uint64_t{trial_.seed} << 20) + static_cast<std::uint64_t>(number));
  }

  [[nodiscard]] Tensor part(int number, std::size_t count) const {
    return ok(Tensor::wrap(type_, joined(1, count).shape(), bytes_of(number, count)));
  }

  [[nodiscard]] Tensor all_parts() const {
    Tensor all = joined(size_, count_);
    auto place = all.bytes().begin();
    for (int rank = 0; rank < size_; ++rank) {
      const Buffer bytes = bytes_of(rank, count_);
      place = std::ranges::copy(bytes.bytes(), place).out;
    }
    return all;
  }

  [[nodiscard]] Tensor exchanged(int from, int to) const {
    const auto fewer = static_cast<std::size_t>((from + 2 * to) % 3);
    return part(from * size_ + to, count_ - std::min(count_, fewer));
  }

  /// One sequence times `weight`, so that the sum over the ranks is that times their weights' sum.
  [[nodiscard]] Tensor weighted(std::uint32_t weight, int first_part, int parts) const {
    Tensor tensor = joined(parts, count_);
    auto index = static_cast<std::uint32_t>(count_ * static_cast<std::size_t>(first_part));
    for (std::uint32_t& element : ok(tensor.view<std::uint32_t>()))
      element = weight * (++index * 0x9e3779b1U + trial_.seed);
    return tensor;
  }

  Trial trial_;
  int size_;
  int root_;
  ElementType type_;
  std::size_t count_;  ///< The elements in one part.
};

void append_to(std::vector<Tensor>& all, Tensor&& tensor) { all.push_back(std::move(tensor)); }

void append_to(std::vector<Tensor>& all, Buffer&& buffer) {
  const Shape shape{static_cast<std::int64_t>(buffer.size())};
  all.push_back(Tensor::wrap(ElementType::uint8, shape, std::move(buffer)).expect("bytes"));
}

template <class Part>
void append_to(std::vector<Tensor>& all, std::vector<Part>&& parts) {
  for (Part& part : parts) append_to(all, std::move(part));
}

template <class T>
Future<Returned> as_returned(Future<T, SendError<T>> future) {
  return std::move(future).then([](Result<T, SendError<T>> result) {
    Returned returned;
    if (!result) returned.status = Error(result.error());
    append_to(returned.memory, std::move(result ? *result : result.error().buffer));
    return returned;
  });
}

template <class T>
Future<T, SendError<T>> call_moving(const Group& group, Collective collective, int root, T data) {
  if (collective == broadcast) return group.broadcast(root, std::move(data));
  if (collective == all_gather) return group.all_gather(std::move(data));
  if (collective == gather) return group.gather(root, std::move(data));
  return group.scatter(root, std::move(data));
}

Future<Returned> call_with(const Group& group, const Trial& trial, std::vector<Tensor> input) {
  const Collective collective = trial.collective;
  const int root = trial.root % group.size();
  if (collective == barrier)
    return group.barrier().then([](const Result<void>& status) { return Returned{status, {}}; });
  if (trial.as_buffer) {
    std::vector<Buffer> buffers;
    buffers.reserve(input.size());
    for (Tensor& tensor : input) buffers.push_back(std::move(tensor).into_buffer());
    if (collective == all_to_all) return as_returned(group.all_to_all(std::move(buffers)));
    return as_returned(call_moving(group, collective, root, std::move(buffers.front())));
  }
  if (collective == all_to_all) return as_returned(group.all_to_all(std::move(input)));
  Tensor& data = input.front();
  if (collective == all_reduce) return as_returned(group.all_reduce(std::move(data)));
  if (collective == reduce) return as_returned(group.reduce(root, std::move(data)));
  if (collective == reduce_scatter) return as_returned(group.reduce_scatter(std::move(data)));
  return as_returned(call_moving(group, collective, root, std::move(data)));
}

/// Also for GPU memory, which gives no view.
std::span<const std::byte> extent_of(const Tensor& tensor) {
  return {static_cast<const std::byte*>(tensor.buffer().data()), tensor.buffer().size()};
}

bool same_bytes(const Tensor& actual, const Tensor& expected) {
  if (actual.device() != Device()) return same_bytes(ok(actual.copy_to(Device())), expected);
  return actual.buffer().text() == expected.buffer().text();
}

}  // namespace

std::string to_string(const Trial& trial) {
  constexpr std::array names{"barrier",    "broadcast", "all_reduce", "reduce",    "reduce_scatter",
                             "all_gather", "gather",    "scatter",    "all_to_all"};
  return std::string(names.at(static_cast<std::size_t>(trial.collective))) + " of " +
         std::to_string(trial.bytes) + " bytes in " + (trial.as_buffer ? "buffers" : "tensors") +
         ", root " + std::to_string(trial.root) + (trial.empty_targets ? ", empty targets" : "");
}

bool reduces(Collective collective) {
  return collective == all_reduce || collective == reduce || collective == reduce_scatter;
}

std::vector<Trial> every_trial(std::size_t bytes) {
  std::vector<Trial> trials;
  const auto add = [&](Collective collective, bool as_buffer, bool empty_targets) {
    const auto seed = static_cast<std::uint32_t>(bytes % 61 + trials.size());
    trials.push_back({collective, bytes, static_cast<int>(seed), seed, as_buffer, empty_targets});
  };
  for (const Collective collective : {barrier, all_reduce, reduce, reduce_scatter})
    add(collective, false, false);
  for (const bool as_buffer : {false, true}) {
    for (const Collective collective : {broadcast, all_gather, gather, scatter, all_to_all})
      add(collective, as_buffer, false);
    for (const Collective collective : {broadcast, scatter}) add(collective, as_buffer, true);
  }
  return trials;
}

RankCall::RankCall(const Group& group, const Trial& trial, Device device)
    : trial_(trial), rank_(group.rank()), size_(group.size()), device_(device) {
  std::vector<Tensor> input = TrialData(trial, size_).input(rank_);
  if (trial.empty_targets && rank_ != trial.root % size_) device_ = Device();
  for (Tensor& tensor : input) {
    if (device_ != Device()) tensor = ok(tensor.copy_to(device_));
    given_.push_back(extent_of(tensor));
  }
  future = call_with(group, trial, std::move(input));
}

Result<void> RankCall::check(const Returned& returned) const {
  const std::string subject =
      "rank " + std::to_string(rank_) + " of " + std::to_string(size_) + ": " + to_string(trial_);
  const auto require = [&](bool holds, const char* what) {
    if (!holds) fail_test(subject + ": " + what, __FILE__, __LINE__);
  };
  require(returned.memory.size() == given_.size(), "the number of parts is wrong");
  if (!returned.status) {
    for (std::size_t index = 0; index < given_.size(); ++index) {
      const auto back = extent_of(returned.memory[index]);
      require(back.size() == given_[index].size() &&
                  (back.empty() || back.data() == given_[index].data()),
              "the error does not hold the caller's memory");
    }
    return returned.status;
  }
  const std::vector<Tensor> expected = TrialData(trial_, size_).output(rank_);
  const bool unspecified = trial_.collective == reduce && rank_ != trial_.root % size_;
  for (std::size_t index = 0; index < expected.size(); ++index) {
    const Tensor& result = returned.memory[index];
    require(result.type() == expected[index].type(), "the type is wrong");
    require(result.shape() == expected[index].shape(), "the shape is wrong");
    require(unspecified || same_bytes(result, expected[index]), "the elements are wrong");
    if (result.element_count() == 0) continue;
    require(result.device() == device_, "the device is wrong");
    require(is_in_place(result), "it did not work in place");
  }
  return {};
}

bool RankCall::is_in_place(const Tensor& result) const {
  const Collective collective = trial_.collective;
  const bool is_root = rank_ == trial_.root % size_;
  const bool new_memory = collective == all_gather || collective == all_to_all ||
                          ((collective == gather || collective == scatter) && is_root);
  if (new_memory || memory().empty()) return true;
  const auto extent = extent_of(result);
  const auto index = static_cast<std::size_t>(collective == reduce_scatter ? rank_ : 0);
  return extent.data() == memory().data() + index * extent.size();
}

std::vector<RankCall> start_all(std::span<const Group> groups, const Trial& trial) {
  std::vector<RankCall> calls;
  for (const Group& group : groups) calls.emplace_back(group, trial);
  return calls;
}

void finish_all(std::vector<RankCall> calls) {
  for (RankCall& call : calls) {
    const Result<void> status = call.finish();
    REQUIRE_MESSAGE(status.ok(), status);
  }
}

void check_usable(std::span<const Group> groups) {
  run_trial(groups, {all_reduce, small_size});
  run_trial(groups, {all_gather, medium_size});
  run_trial(groups, {all_reduce, 100 * kib});
}

std::vector<Group> shrink_all(std::span<const Group> groups) {
  std::vector<Future<Group>> shrinking;
  for (const Group& group : groups) shrinking.push_back(group.shrink());
  std::vector<Group> smaller;
  smaller.reserve(shrinking.size());
  for (Future<Group>& future : shrinking) smaller.push_back(ok(future.wait()));
  return smaller;
}

Options frugal(const Options& more) {
  Options options{{"progress", "blocking"},
                  {"shm_ring_size", "64K"},
                  {"connect_timeout", "1min"},
                  {"heartbeat_timeout", "1min"}};
  options.insert(options.end(), more.begin(), more.end());
  return options;
}

Options shm_and_tcp() {
  Options options;
  SUBCASE("shm") { options = {{"transports", "shm"}}; }
  SUBCASE("tcp") { options = {{"transports", "tcp"}}; }
  return options;
}

Ranks::Ranks(int size, const Options& options, Workers workers, const GroupOptions& group_options)
    : context(ok(Context::create(config_with(frugal(options))))) {
  std::vector<Worker> all;
  std::vector<WorkerAddress> addresses;
  for (int rank = 0; rank < size; ++rank) {
    all.push_back(ok(workers == Workers::local ? context.local_worker() : context.spawn_worker()));
    addresses.push_back(ok(all.back().address()));
  }
  for (const Worker& worker : all) {
    const auto rank = static_cast<int>(groups.size());
    groups.push_back(ok(Group::from_addresses(worker, rank, addresses, group_options)));
  }
}

}  // namespace ferry::testing
