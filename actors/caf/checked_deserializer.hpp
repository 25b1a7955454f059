#pragma once

#include <span>

#include "actors/caf/compat.hpp"

namespace ferry::detail {

/// CAF's binary deserializer, with each length checked against the remaining input, so that a
/// forged length cannot cause a huge allocation.
class CheckedDeserializer final : public caf::deserializer {
 public:
  CheckedDeserializer(caf::execution_unit* context, std::span<const std::byte> bytes)
      : deserializer(context),
        source_(context, reinterpret_cast<const char*>(bytes.data()), bytes.size()) {}

  [[nodiscard]] std::size_t remaining() const noexcept { return source_.remaining(); }

  caf::error begin_object(std::uint16_t& number, std::string& name) override {
    return source_.begin_object(number, name);
  }
  caf::error end_object() override { return source_.end_object(); }

  // The densest sequence is one of `bool`, at eight elements to a byte.
  caf::error begin_sequence(std::size_t& size) override {
    if (auto failure = source_.begin_sequence(size)) return failure;
    return size / 8 <= remaining() ? caf::error() : caf::sec::end_of_stream;
  }
  caf::error end_sequence() override { return source_.end_sequence(); }
  caf::error apply_raw(std::size_t size, void* data) override {
    return size > 0 ? source_.apply_raw(size, data) : caf::error();
  }

 private:
  caf::error apply_impl(std::int8_t& value) override { return source_.apply(value); }
  caf::error apply_impl(std::uint8_t& value) override { return source_.apply(value); }
  caf::error apply_impl(std::int16_t& value) override { return source_.apply(value); }
  caf::error apply_impl(std::uint16_t& value) override { return source_.apply(value); }
  caf::error apply_impl(std::int32_t& value) override { return source_.apply(value); }
  caf::error apply_impl(std::uint32_t& value) override { return source_.apply(value); }
  caf::error apply_impl(std::int64_t& value) override { return source_.apply(value); }
  caf::error apply_impl(std::uint64_t& value) override { return source_.apply(value); }
  caf::error apply_impl(float& value) override { return source_.apply(value); }
  caf::error apply_impl(double& value) override { return source_.apply(value); }
  caf::error apply_impl(long double& value) override { return source_.apply(value); }
  caf::error apply_impl(std::string& value) override { return source_.apply(value); }
  caf::error apply_impl(std::u16string& value) override { return read_wide<std::uint16_t>(value); }
  caf::error apply_impl(std::u32string& value) override { return read_wide<std::uint32_t>(value); }

  // Reads a wide string as a checked sequence. CAF's own reader keeps appending up to the stated
  // length even after the input has run out.
  template <class Unit, class Text>
  caf::error read_wide(Text& text) {
    std::vector<Unit> units;
    auto failure = apply(units);
    text.assign(units.begin(), units.end());
    return failure;
  }

  caf::binary_deserializer source_;
};

}  // namespace ferry::detail
