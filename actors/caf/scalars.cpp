#include "actors/caf/scalars.hpp"

#if CAF_MAJOR_VERSION == 0
#include <array>
#include <bit>
#include <cstring>

#include "actors/caf/recycled.hpp"

namespace ferry::detail {
namespace {

struct ScalarType {
  std::size_t width = 0;  ///< 0 for a type that is not a scalar.
  caf::type_erased_value_ptr (*copy)(const void* value) = nullptr;
};

template <class T>
caf::type_erased_value_ptr copy_scalar(const void* value) {
  return caf::make_type_erased_value<T>(*static_cast<const T*>(value));
}

template <class... Types>
constexpr auto table_of_scalars() {
  std::array<ScalarType, caf::type_nrs> table{};
  ((table[caf::type_nr<Types>::value] = {sizeof(Types), copy_scalar<Types>}), ...);
  return table;
}

/// By CAF's number for the type.
constexpr auto scalar_types =
    table_of_scalars<std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t,
                     std::uint16_t, std::uint32_t, std::uint64_t, caf::atom_value>();

std::size_t scalar_width(std::size_t number) noexcept {
  return number < scalar_types.size() ? scalar_types[number].width : 0;
}

/// Copies an integer to or from CAF's byte order, which is big-endian.
void copy_swapped(void* to, const void* from, std::size_t width) noexcept {
  static_assert(std::endian::native == std::endian::little);
  const auto copy_as = [&]<class Word>(Word word) {
    std::memcpy(&word, from, sizeof word);
    word = static_cast<Word>(__builtin_bswap64(word) >> (64 - 8 * sizeof word));
    std::memcpy(to, &word, sizeof word);
  };
  switch (width) {
    case 8: return copy_as(std::uint64_t{});
    case 4: return copy_as(std::uint32_t{});
    case 2: return copy_as(std::uint16_t{});
    default: return copy_as(std::uint8_t{});
  }
}

/// The values of a message, in one small block.
class Scalars final : public caf::detail::message_data, public Recycled {
 public:
  /// Returns where to put the new value.
  void* append(std::uint8_t number) noexcept {
    token_ = caf::add_to_type_token(token_, number);
    numbers_[size_] = number;
    return values_[size_++].data();
  }

  [[nodiscard]] std::size_t size() const noexcept override { return size_; }
  [[nodiscard]] std::uint32_t type_token() const noexcept override { return token_; }
  [[nodiscard]] caf::rtti_pair type(std::size_t index) const noexcept override {
    return {numbers_[index], nullptr};
  }
  [[nodiscard]] const void* get(std::size_t index) const noexcept override {
    return values_[index].data();
  }
  void* get_mutable(std::size_t index) override { return values_[index].data(); }

  [[nodiscard]] Scalars* copy() const override { return new Scalars(*this); }
  [[nodiscard]] caf::type_erased_value_ptr copy(std::size_t index) const override {
    return scalar_types[numbers_[index]].copy(get(index));
  }
  [[nodiscard]] std::string stringify(std::size_t index) const override {
    return copy(index)->stringify();
  }

  using message_data::load;
  using message_data::save;
  caf::error save(std::size_t index, caf::serializer& sink) const override {
    return copy(index)->save(sink);
  }
  caf::error load(std::size_t index, caf::deserializer& source) override {
    const auto value = copy(index);
    auto failure = value->load(source);
    std::memcpy(get_mutable(index), value->get(), scalar_width(numbers_[index]));
    return failure;
  }

 private:
  alignas(8) std::array<std::array<std::byte, 8>, most_scalars> values_{};
  std::uint32_t token_ = caf::make_type_token<>();
  std::array<std::uint8_t, most_scalars> numbers_{};
  std::uint8_t size_ = 0;
};
static_assert(sizeof(Scalars) <= Recycled::block_size);

}  // namespace

std::size_t write_scalars(const Content& content,
                          std::span<std::byte, most_scalar_bytes> room) noexcept {
  const std::size_t count = content.size();
  if (count > most_scalars) return 0;
  room[0] = static_cast<std::byte>(count);
  std::size_t size = 1;
  for (std::size_t index = 0; index < count; ++index) {
    const std::uint16_t number = content.type_nr(index);
    const std::size_t width = scalar_width(number);
    if (width == 0) return 0;
    room[size] = static_cast<std::byte>(number);
    copy_swapped(&room[size + 1], content.get(index), width);
    size += 1 + width;
  }
  return size;
}

SharedContent read_scalars(std::span<const std::byte> bytes) {
  if (bytes.size() < 2 || scalar_width(std::to_integer<std::size_t>(bytes[1])) == 0) return {};
  const auto count = std::to_integer<std::size_t>(bytes[0]);
  if (count > most_scalars) return {};
  auto* scalars = new Scalars;
  SharedContent content(scalars, false);
  for (bytes = bytes.subspan(1); !bytes.empty() && scalars->size() < count;) {
    const auto number = std::to_integer<std::uint8_t>(bytes[0]);
    const std::size_t width = scalar_width(number);
    if (width == 0 || bytes.size() <= width) return {};
    copy_swapped(scalars->append(number), &bytes[1], width);
    bytes = bytes.subspan(1 + width);
  }
  if (!bytes.empty() || scalars->size() < count) return {};
  return content;
}

}  // namespace ferry::detail
#endif
