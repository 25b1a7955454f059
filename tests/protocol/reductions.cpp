#include "protocol/collective/reductions.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>
#include <vector>

namespace ferry::testing {
namespace {

using ElementBytes = std::vector<std::byte>;

constexpr std::array every_reduction{Reduction::sum, Reduction::product, Reduction::min,
                                     Reduction::max};

template <class Real>
Real with_plain_nan(Real value) {
  return std::isnan(value) ? std::numeric_limits<Real>::quiet_NaN() : value;
}

template <class Real>
Real expected_real(Reduction reduction, Real a, Real b) {
  if (reduction == Reduction::sum) return with_plain_nan(a + b);
  if (reduction == Reduction::product) return with_plain_nan(a * b);
  if (std::isnan(a) || std::isnan(b)) return std::numeric_limits<Real>::quiet_NaN();
  const bool a_is_less = a == b ? std::signbit(a) : a < b;
  return a_is_less == (reduction == Reduction::min) ? a : b;
}

template <class Integer>
Integer expected_integer(Reduction reduction, Integer a, Integer b) {
  Integer result = reduction == Reduction::min ? std::min(a, b) : std::max(a, b);
  if (reduction == Reduction::sum) __builtin_add_overflow(a, b, &result);
  if (reduction == Reduction::product) __builtin_mul_overflow(a, b, &result);
  return result;
}

std::uint8_t expected_bool(Reduction reduction, std::uint8_t a, std::uint8_t b) {
  const bool any = reduction == Reduction::sum || reduction == Reduction::max;
  return any ? a != 0 || b != 0 : a != 0 && b != 0;
}

template <class Real>
std::array<Real, 2> expected_complex(Reduction reduction, std::array<Real, 2> a,
                                     std::array<Real, 2> b) {
  if (reduction == Reduction::sum)
    return {with_plain_nan(a[0] + b[0]), with_plain_nan(a[1] + b[1])};
  // Being volatile, the products are rounded before they are added.
  const volatile Real products[] = {a[0] * b[0], a[1] * b[1], a[0] * b[1], a[1] * b[0]};
  return {with_plain_nan(products[0] - products[1]), with_plain_nan(products[2] + products[3])};
}

/// A 16-bit format, from its definition. It is computed in `double`.
template <int Fraction>
struct ShortFloat {
  static constexpr int one = 1 << Fraction;
  static constexpr int infinity = 0x8000 - one;
  static constexpr int least_exponent = 2 - (1 << (14 - Fraction));

  static double value_of(std::uint16_t bits) {
    const int size = bits & 0x7fff;
    if (size > infinity) return std::numeric_limits<double>::quiet_NaN();
    const int steps = std::max(size / one - 1, 0);
    const double value = size == infinity
                             ? std::numeric_limits<double>::infinity()
                             : std::ldexp(size - steps * one, least_exponent + steps - Fraction);
    return bits == size ? value : -value;
  }

  static int nearest(double size) {
    if (std::isinf(size)) return infinity;
    const int exponent = std::max(std::ilogb(size), least_exponent);
    const auto units = static_cast<int>(std::lrint(std::ldexp(size, Fraction - exponent)));
    return std::min((exponent - least_exponent) * one + units, infinity);
  }

  static std::uint16_t expected(Reduction reduction, std::uint16_t a, std::uint16_t b) {
    const double value = expected_real(reduction, value_of(a), value_of(b));
    if (std::isnan(value)) return infinity + one / 2;
    return static_cast<std::uint16_t>(nearest(std::abs(value)) +
                                      (std::signbit(value) ? 0x8000 : 0));
  }
};

/// Runs both reducers with the operands in both orders, `offset` bytes after an aligned address.
void check_reducers(ElementType type, Reduction reduction, const ElementBytes& a,
                    const ElementBytes& b, const ElementBytes& expected, std::size_t offset) {
  const auto place = [](const ElementBytes& bytes, std::size_t start, std::byte around) {
    ElementBytes padded(start + bytes.size() + 64, around);
    std::copy(bytes.begin(), bytes.end(), padded.data() + start);
    return padded;
  };
  const ElementBytes wanted = place(expected, offset, std::byte{0x45});
  for (const auto find : {detail::reducer_for, detail::portable_reducer_for}) {
    for (const bool swapped : {false, true}) {
      ElementBytes into = place(swapped ? b : a, offset, std::byte{0x45});
      const ElementBytes from = place(swapped ? a : b, 3 * offset, std::byte{0x43});
      find(type, reduction)(into.data() + offset, from.data() + 3 * offset, a.size());
      const bool portable = find == detail::portable_reducer_for;
      CHECK_MESSAGE(std::memcmp(into.data(), wanted.data(), wanted.size()) == 0, to_string(type),
                    ", reduction ", static_cast<int>(reduction), ", ", a.size(), " bytes, offset ",
                    offset, ", portable ", portable, ", swapped ", swapped);
    }
  }
}

template <class T>
using ExpectedElement = T (*)(Reduction, T, T);

template <class T>
void check_elements(ElementType type, ExpectedElement<T> reference, const ElementBytes& a,
                    const ElementBytes& b, std::size_t offset) {
  for (const Reduction reduction : every_reduction) {
    if (detail::reducer_for(type, reduction) == nullptr) continue;
    ElementBytes expected(a.size());
    for (std::size_t at = 0; at < a.size(); at += sizeof(T)) {
      T left{}, right{};
      std::memcpy(&left, &a[at], sizeof(T));
      std::memcpy(&right, &b[at], sizeof(T));
      const T result = reference(reduction, left, right);
      std::memcpy(&expected[at], &result, sizeof(T));
    }
    check_reducers(type, reduction, a, b, expected, offset);
  }
}

/// Half of the numbers are zeros, extremes, infinities, NaNs or near 1, in any of the formats.
ElementBytes random_numbers(std::mt19937_64& random, std::size_t width, std::size_t bytes) {
  constexpr std::array<std::uint64_t, 9> tops{0,      0,      0x7c00, 0x7f80, 0x7ff0,
                                              0x7fff, 0x3c00, 0x3f80, 0x3ff0};
  ElementBytes numbers(bytes);
  for (std::size_t at = 0; at < bytes; at += width) {
    std::uint64_t bits = random();
    if (random() % 2 == 0) {
      const std::uint64_t rest = random() % 2 == 0 ? 0 : random() >> 12;
      bits = (bits >> 63 << 63) | tops[random() % tops.size()] << 48 | rest;
    }
    bits >>= 64 - 8 * width;
    std::memcpy(&numbers[at], &bits, width);
  }
  return numbers;
}

template <class T>
void check_random_elements(ElementType type, ExpectedElement<T> reference) {
  std::mt19937_64 random(static_cast<std::uint64_t>(type));
  const std::size_t width = detail::alignment_of(type);
  std::size_t offset = 0;
  for (const std::size_t count : {2001U, 0U, 1U, 2U, 7U, 8U, 9U, 31U, 33U, 127U, 257U}) {
    const ElementBytes a = random_numbers(random, width, count * sizeof(T));
    const ElementBytes b = random_numbers(random, width, count * sizeof(T));
    check_elements(type, reference, a, b, offset++);
  }
}

/// Every value meets a random one, one of a similar size, and one that makes ties.
template <class Format>
void check_every_short_float(ElementType type) {
  std::mt19937_64 random(1);
  const std::uint64_t one_and_a_half = static_cast<std::uint64_t>(Format::nearest(1.5));
  for (int round = 0; round < 3; ++round) {
    ElementBytes a(2 << 16), b(2 << 16);
    for (std::uint64_t bits = 0; bits < 1 << 16; ++bits) {
      const std::array others{random(), bits ^ (random() & (0x8000 + 4 * Format::one - 1)),
                              one_and_a_half};
      std::memcpy(&a[2 * bits], &bits, 2);
      std::memcpy(&b[2 * bits], &others.at(static_cast<std::size_t>(round)), 2);
    }
    check_elements(type, Format::expected, a, b, 1);
  }
}

TEST_CASE("reducers match a scalar reference for every type, length and alignment") {
  using enum ElementType;
  check_random_elements(boolean, expected_bool);
  check_random_elements(int8, expected_integer<std::int8_t>);
  check_random_elements(int16, expected_integer<std::int16_t>);
  check_random_elements(int32, expected_integer<std::int32_t>);
  check_random_elements(int64, expected_integer<std::int64_t>);
  check_random_elements(uint8, expected_integer<std::uint8_t>);
  check_random_elements(uint16, expected_integer<std::uint16_t>);
  check_random_elements(uint32, expected_integer<std::uint32_t>);
  check_random_elements(uint64, expected_integer<std::uint64_t>);
  check_random_elements(float16, ShortFloat<10>::expected);
  check_random_elements(bfloat16, ShortFloat<7>::expected);
  check_random_elements(float32, expected_real<float>);
  check_random_elements(float64, expected_real<double>);
  check_random_elements(complex64, expected_complex<float>);
  check_random_elements(complex128, expected_complex<double>);
}

TEST_CASE("reducers round every float16 and bfloat16 to the nearest, and ties to even") {
  check_every_short_float<ShortFloat<10>>(ElementType::float16);
  check_every_short_float<ShortFloat<7>>(ElementType::bfloat16);
}

TEST_CASE("reducers exist for valid numbers, except for the order of complex numbers") {
  for (std::uint8_t number = 0; number < 20; ++number) {
    const auto type = static_cast<ElementType>(number);
    const bool complex = type == ElementType::complex64 || type == ElementType::complex128;
    for (std::uint8_t reduction = 0; reduction < 7; ++reduction) {
      const bool exists = size_of(type) != 0 && type < ElementType::float8_e4m3fn &&
                          reduction >= 1 && reduction <= (complex ? 2 : 4);
      CHECK((detail::reducer_for(type, static_cast<Reduction>(reduction)) != nullptr) == exists);
    }
  }
}

}  // namespace
}  // namespace ferry::testing
