#pragma once

#include "services/group/collective/operand.hpp"

namespace ferry::detail {

/// The operand of the collectives in which each rank passes one buffer or one tensor.
class ArrayOperand : public Operand {
 public:
  [[nodiscard]] CollectiveKind kind() const noexcept override { return signature_.kind; }
  Result<void> summarize(const GroupState& group, Summary& summary) override;
  Result<void> take_data(const GroupState& group, const Summary& summary) override;
  Result<std::unique_ptr<Pipeline>> make_pipeline(GroupState& group, const Summary& summary,
                                                  Tag tag) override;

 protected:
  /// A result that is not the caller's buffer or tensor itself.
  struct Output {
    ElementType type;
    Shape shape;
    Slice memory;
  };

  explicit ArrayOperand(Signature signature) noexcept : signature_(signature) {}
  ~ArrayOperand() = default;

  /// The argument must stay where it is until `finish`.
  void set_input(const Buffer& data) noexcept;
  void set_input(const Tensor& data) noexcept;

  std::optional<Output> output_;

 private:
  [[nodiscard]] Result<void> check(const GroupState& group) const;
  [[nodiscard]] bool splits_input_here(const GroupState& group) const noexcept;
  Result<std::size_t> prepare_output(const GroupState& group, const Summary& summary);
  Result<void> allocate_output(ElementType type, Shape shape);
  [[nodiscard]] Result<Slice> allocate_beside_input(std::size_t size) const;
  [[nodiscard]] const Slice& target() const noexcept { return output_ ? output_->memory : *input_; }

  Signature signature_;
  const Slice* input_ = nullptr;
  std::span<const std::int64_t> shape_;
  std::int64_t buffer_size_ = 0;  ///< The shape of a buffer.
  bool any_shape_ = false;
};

}  // namespace ferry::detail
