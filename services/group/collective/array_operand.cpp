#include "services/group/collective/array_operand.hpp"

#include <fmt/ranges.h>

#include <limits>

#include "services/group/collective/array_pipeline.hpp"
#include "services/group/group_state.hpp"

namespace ferry::detail {
namespace {

/// Whether the array is all the ranks' parts together.
constexpr bool has_parts(CollectiveKind kind) noexcept {
  return kind == CollectiveKind::gather || kind == CollectiveKind::all_gather ||
         kind == CollectiveKind::scatter || kind == CollectiveKind::split;
}

Result<std::size_t> bytes_in(ElementType type, const Shape& shape) {
  return Tensor::byte_count(type == untyped ? ElementType::uint8 : type, shape);
}

}  // namespace

void ArrayOperand::set_input(const Buffer& data) noexcept {
  input_ = &Access::state(data);
  buffer_size_ = static_cast<std::int64_t>(data.size());
  shape_ = {&buffer_size_, 1};
}

void ArrayOperand::set_input(const Tensor& data) noexcept {
  input_ = &Access::state(data.buffer());
  shape_ = data.shape();
  signature_.type = data.type();
}

bool ArrayOperand::splits_input_here(const GroupState& group) const noexcept {
  return kind() == CollectiveKind::reduce_scatter ||
         (kind() == CollectiveKind::scatter && group.rank == signature_.root);
}

Result<void> ArrayOperand::check(const GroupState& group) const {
  if (signature_.root < 0 || signature_.root >= group.size()) {
    return make_error(Errc::invalid_argument, "the root is {}, and the group has ranks 0 to {}",
                      signature_.root, group.size() - 1);
  }
  if (splits_input_here(group) && (shape_.empty() || shape_.front() % group.size() != 0)) {
    if (signature_.type == untyped) {
      return make_error(Errc::invalid_argument, "{} bytes do not divide into {} equal parts",
                        buffer_size_, group.size());
    }
    return make_error(Errc::invalid_argument,
                      "the first dimension of the shape {} does not divide into {} equal parts",
                      shape_, group.size());
  }
  if (has_parts(kind()) && !shape_.empty() &&
      shape_.front() > std::numeric_limits<std::int64_t>::max() / group.size())
    return make_error(Errc::invalid_argument, "the shape {} is too large for a part", shape_);
  if (!reduces(kind())) return {};
  if (signature_.reduction < Reduction::sum || signature_.reduction > Reduction::max) {
    return make_error(Errc::invalid_argument, "{} is not the number of a reduction",
                      static_cast<int>(signature_.reduction));
  }
  if (reducer_for(signature_.type, signature_.reduction) == nullptr) {
    return make_error(Errc::unsupported, "{} has no {}", to_string(signature_.type),
                      name_of(signature_.reduction));
  }
  if (!input_->via_gpu()) return {};
  return Error(Errc::unsupported,
               "Ferry does not reduce GPU memory; copy the tensor to the host first");
}

Result<void> ArrayOperand::summarize(const GroupState& group, Summary& summary) {
  FERRY_TRY(check(group));
  const auto ranks = static_cast<std::size_t>(group.size());
  const bool is_root = group.rank == signature_.root;
  const bool only_receives =
      (kind() == CollectiveKind::broadcast || kind() == CollectiveKind::scatter) && !is_root;
  any_shape_ = only_receives && shape_.size() == 1 && shape_.front() == 0 &&
               (signature_.type == untyped || signature_.type == ElementType::uint8);
  if (any_shape_) return summary.start_with_any_shape(group.rank, signature_, !input_->via_gpu());

  const std::size_t size = input_->bytes.size();
  const bool is_small = !has_parts(kind()) ? size <= Summary::capacity(1)
                                           : size <= Summary::capacity(ranks) /
                                                         (splits_input_here(group) ? 1 : ranks);
  std::optional<Summary::Data> data;
  if (is_small && !input_->via_gpu()) data = input_->bytes.first(only_receives ? 0 : size);
  if (kind() != CollectiveKind::scatter) return summary.start(group.rank, signature_, shape_, data);
  // A scalar can take an element of a vector, as gathering scalars makes one.
  Shape part = shape_.empty() ? Shape{1} : Shape(shape_.begin(), shape_.end());
  if (is_root) part.front() /= group.size();
  return summary.start(group.rank, signature_, part, data);
}

Result<Slice> ArrayOperand::allocate_beside_input(std::size_t size) const {
  FERRY_TRY(Buffer memory, input_->via_gpu()
                               ? Buffer::allocate(size, input_->device(), input_->kind())
                               : allocate_for_overwrite(size));
  return std::move(Access::state(memory));
}

Result<void> ArrayOperand::allocate_output(ElementType type, Shape shape) {
  FERRY_TRY(const std::size_t size, bytes_in(type, shape));
  FERRY_TRY(Slice memory, allocate_beside_input(size));
  output_.emplace(Output{type, std::move(shape), std::move(memory)});
  return {};
}

// Returns the size of the whole array.
Result<std::size_t> ArrayOperand::prepare_output(const GroupState& group, const Summary& summary) {
  const auto ranks = static_cast<std::size_t>(group.size());
  if (splits_input_here(group)) {
    const std::size_t part = input_->bytes.size() / ranks;
    output_.emplace(Output{signature_.type, Shape(shape_.begin(), shape_.end()),
                           input_->part(part * static_cast<std::size_t>(group.rank), part)});
    output_->shape.front() /= group.size();
    return input_->bytes.size();
  }
  if (any_shape_) {
    CollectiveCall roots = summary.call();
    if ((roots.signature.type == untyped) != (signature_.type == untyped))
      return Error(Errc::protocol_error, "the root's type is malformed");
    FERRY_TRY(allocate_output(roots.signature.type, std::move(roots.shape)));
  }
  const std::size_t size = target().bytes.size();
  if (!has_parts(kind())) return size;
  if (kind() != CollectiveKind::scatter &&
      (kind() != CollectiveKind::gather || group.rank == signature_.root)) {
    Shape whole = shape_.empty() ? Shape{1} : Shape(shape_.begin(), shape_.end());
    whole.front() *= group.size();
    FERRY_TRY(allocate_output(signature_.type, std::move(whole)));
  }
  return size * ranks;
}

Result<void> ArrayOperand::take_data(const GroupState& group, const Summary& summary) {
  FERRY_TRY(const std::size_t whole, prepare_output(group, summary));
  const Summary::Data data = summary.data();
  if (data.size() != whole || input_->via_gpu())
    return Error(Errc::protocol_error, "a collective's data has the wrong size");
  if ((kind() == CollectiveKind::reduce || kind() == CollectiveKind::gather) &&
      group.rank != signature_.root)
    return {};
  const std::span<std::byte> memory = target().bytes;
  const bool is_part =
      kind() == CollectiveKind::scatter || kind() == CollectiveKind::reduce_scatter;
  const std::size_t offset = is_part ? memory.size() * static_cast<std::size_t>(group.rank) : 0;
  copy_bytes(memory.data(), data.subspan(offset, memory.size()));
  return {};
}

Result<std::unique_ptr<Pipeline>> ArrayOperand::make_pipeline(GroupState& group,
                                                              const Summary& summary, Tag tag) {
  FERRY_TRY(const std::size_t whole, prepare_output(group, summary));
  const bool is_direct = reduces(kind()) && summary.shares_memory();
  Schedule schedule = schedule_for(signature_, group.rank, group.size(), whole,
                                   is_direct ? small_segment : usual_segment);
  ArrayPipeline::Memory memory{splits_input_here(group) ? *input_ : target(),
                               kind() == CollectiveKind::scatter ? target() : *input_};
  // A rank inside the tree of a gather or a scatter also holds the parts of the ranks below it.
  if (memory.held.bytes.size() != schedule.held.size) {
    FERRY_TRY(memory.held, allocate_beside_input(schedule.held.size));
  }
  return std::make_unique<ArrayPipeline>(group, tag, std::move(schedule), std::move(memory),
                                         reducer_for(signature_.type, signature_.reduction),
                                         is_direct);
}

}  // namespace ferry::detail
