#include "protocol/collective/reductions.hpp"

#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#endif

// Elements are handled as unsigned integers of their size, and without branches, so that the
// compiler vectorises the loops. A result that is NaN is always the same NaN: processors and
// compilers differ in which operand's payload they keep.

namespace ferry::detail {
namespace {

template <class Bits>
Bits load_element(const std::byte* place) noexcept {
  Bits bits;
  std::memcpy(&bits, place, sizeof bits);
  return bits;
}

template <class Bits>
void store_element(std::byte* place, Bits bits) noexcept {
  std::memcpy(place, &bits, sizeof bits);
}

/// Like `?:`, which GCC does not vectorise if it can move floating-point work into a branch.
template <class Bits>
Bits select_bits(bool condition, Bits if_true, Bits if_false) noexcept {
  const auto mask = static_cast<Bits>(Bits{0} - Bits{condition});
  return static_cast<Bits>((if_true & mask) | (if_false & ~mask));
}

/// A binary floating-point format with `Fraction` bits after the point.
template <class Unsigned, int Fraction>
struct FloatLayout {
  using Bits = Unsigned;
  using Signed = std::make_signed_t<Bits>;

  static constexpr Bits magnitude = static_cast<Bits>(~Bits{0}) >> 1;
  static constexpr Bits infinity = magnitude >> Fraction << Fraction;
  static constexpr Bits nan = infinity | Bits{1} << (Fraction - 1);

  static bool is_nan(Bits bits) noexcept {
    return static_cast<Signed>(bits & magnitude) > static_cast<Signed>(infinity);
  }

  /// An integer that sorts like the number, with -0 before +0.
  static Signed sort_key(Bits bits) noexcept {
    return static_cast<Signed>(bits ^
                               select_bits<Bits>(static_cast<Signed>(bits) < 0, magnitude, 0));
  }
};

template <class Real, class Bits, int Fraction>
struct NativeFormat : FloatLayout<Bits, Fraction> {
  static Real decode(Bits bits) noexcept { return std::bit_cast<Real>(bits); }
  static Bits encode(Real value) noexcept {
    return std::bit_cast<Bits>(value != value ? decode(NativeFormat::nan) : value);
  }
};
using Float32Format = NativeFormat<float, std::uint32_t, 23>;
using Float64Format = NativeFormat<double, std::uint64_t, 52>;

/// Drops the last `count` bits, and rounds to the nearest, or from a tie to the even one.
std::uint32_t round_off_bits(std::uint32_t bits, int count) noexcept {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

struct Bfloat16Format : FloatLayout<std::uint16_t, 7> {
  static float decode(Bits bits) noexcept {
    return std::bit_cast<float>(std::uint32_t{bits} << 16);
  }
  static Bits encode(float value) noexcept {
    return static_cast<Bits>(round_off_bits(Float32Format::encode(value), 16));
  }
};

struct Float16Format : FloatLayout<std::uint16_t, 10> {
  /// The difference of the exponents' biases, in a float's exponent.
  static constexpr std::uint32_t rebias = (127 - 15) << 23;

  static float decode(Bits bits) noexcept {
    const std::int32_t size = bits & magnitude;
    const std::uint32_t normal = (static_cast<std::uint32_t>(size) << 13) + rebias;
    const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(size) * 0x1p-24F);
    const std::uint32_t wide = select_bits(size < 0x400, subnormal, normal) |
                               select_bits(size >= infinity, Float32Format::infinity, 0U);
    return std::bit_cast<float>(wide | (bits & 0x8000U) << 16);
  }

  static Bits encode(float value) noexcept {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = bits & Float32Format::magnitude;
    const auto real = std::bit_cast<float>(size);
    // Floats from 0.5 are 2^-24 apart, as subnormal halves are, so this sum does the rounding.
    const std::uint32_t subnormal =
        std::bit_cast<std::uint32_t>(real + 0.5F) - std::bit_cast<std::uint32_t>(0.5F);
    std::uint32_t half = select_bits(real < 0x1p-14F, subnormal, round_off_bits(size - rebias, 13));
    half = select_bits<std::uint32_t>(real >= 0x1p16F, infinity, half) | (bits >> 16 & 0x8000);
    return static_cast<Bits>(select_bits<std::uint32_t>(value != value, nan, half));
  }
};

// A step combines the `size` bytes of one element.

template <class Bits, Bits (*Combine)(Bits, Bits) noexcept>
struct ElementStep {
  static constexpr std::size_t size = sizeof(Bits);

  static void apply(std::byte* into, const std::byte* from) noexcept {
    store_element(into, Combine(load_element<Bits>(into), load_element<Bits>(from)));
  }
};

/// The plain formula: it does not recover infinities from NaN, as C's operator does.
template <class Format>
struct ComplexProductStep {
  using Bits = Format::Bits;
  static constexpr std::size_t size = 2 * sizeof(Bits);

  static void apply(std::byte* into, const std::byte* from) noexcept {
    const auto a = Format::decode(load_element<Bits>(into));
    const auto b = Format::decode(load_element<Bits>(into + sizeof(Bits)));
    const auto c = Format::decode(load_element<Bits>(from));
    const auto d = Format::decode(load_element<Bits>(from + sizeof(Bits)));
    store_element(into, Format::encode(a * c - b * d));
    store_element(into + sizeof(Bits), Format::encode(a * d + b * c));
  }
};

template <class Operator>
std::uint8_t combine_bools(std::uint8_t a, std::uint8_t b) noexcept {
  return static_cast<std::uint8_t>(Operator{}(a != 0, b != 0));
}

/// Short operands would otherwise be promoted to `int`, which may overflow.
template <class Bits, class Operator>
Bits combine_wrapping(Bits a, Bits b) noexcept {
  using Wide = std::common_type_t<Bits, unsigned>;
  return static_cast<Bits>(Operator{}(Wide{a}, Wide{b}));
}

template <class Integer, class Before>
Integer first_integer(Integer a, Integer b) noexcept {
  return Before{}(b, a) ? b : a;
}

template <class Format, class Operator, class Bits = Format::Bits>
Bits combine_floats(Bits a, Bits b) noexcept {
  return Format::encode(Operator{}(Format::decode(a), Format::decode(b)));
}

template <class Format, class Before, class Bits = Format::Bits>
Bits first_float(Bits a, Bits b) noexcept {
  const Bits first = select_bits(Before{}(Format::sort_key(b), Format::sort_key(a)), b, a);
  return select_bits(Format::is_nan(a), Format::nan,
                     select_bits(Format::is_nan(b), Format::nan, first));
}

template <class Format, class Operator>
using FloatStep = ElementStep<typename Format::Bits, combine_floats<Format, Operator>>;

template <class Step>
void apply_steps(std::byte* __restrict into, const std::byte* __restrict from,
                 std::size_t bytes) noexcept {
  const std::size_t count = bytes / Step::size;
  for (std::size_t i = 0; i < count; ++i) Step::apply(into + i * Step::size, from + i * Step::size);
}

struct PortableLoops {
  template <class Step>
  [[gnu::flatten]] static void loop(std::byte* into, const std::byte* from,
                                    std::size_t bytes) noexcept {
    apply_steps<Step>(into, from, bytes);
  }

  template <class Operator>
  static constexpr Reducer float16_loop = loop<FloatStep<Float16Format, Operator>>;
};

#if defined(__x86_64__)
struct Avx2Loops {
  static bool available() noexcept {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 &&
           (ecx & bit_F16C) != 0;
  }

  template <class Step>
  [[gnu::flatten, gnu::target("avx2")]] static void loop(std::byte* into, const std::byte* from,
                                                         std::size_t bytes) noexcept {
    apply_steps<Step>(into, from, bytes);
  }

  template <class Operator>
  [[gnu::target("avx2,f16c")]] static void float16_loop(std::byte* into, const std::byte* from,
                                                        std::size_t bytes) noexcept {
    const __m256 nan = _mm256_set1_ps(Float32Format::decode(Float32Format::nan));
    std::size_t done = 0;
    for (; bytes - done >= sizeof(__m128i); done += sizeof(__m128i)) {
      auto* const target = reinterpret_cast<__m128i_u*>(into + done);
      const auto* const source = reinterpret_cast<const __m128i_u*>(from + done);
      const __m256 a = _mm256_cvtph_ps(_mm_loadu_si128(target));
      const __m256 b = _mm256_cvtph_ps(_mm_loadu_si128(source));
      __m256 result = std::is_same_v<Operator, std::plus<>> ? a + b : a * b;
      result = _mm256_blendv_ps(result, nan, _mm256_cmp_ps(result, result, _CMP_UNORD_Q));
      _mm_storeu_si128(target, _mm256_cvtps_ph(result, _MM_FROUND_TO_NEAREST_INT));
    }
    _mm256_zeroupper();
    PortableLoops::float16_loop<Operator>(into + done, from + done, bytes - done);
  }
};
#endif

/// The reducers of one element type.
struct ReducerSet {
  Reducer sum = nullptr;
  Reducer product = nullptr;
  Reducer min = nullptr;
  Reducer max = nullptr;
};

template <class Loops>
ReducerSet bool_reducers() noexcept {
  const Reducer any = Loops::template loop<ElementStep<std::uint8_t, combine_bools<std::bit_or<>>>>;
  const Reducer all =
      Loops::template loop<ElementStep<std::uint8_t, combine_bools<std::bit_and<>>>>;
  return {.sum = any, .product = all, .min = all, .max = any};
}

template <class Loops, class Integer>
ReducerSet integer_reducers() noexcept {
  using Bits = std::make_unsigned_t<Integer>;
  return {Loops::template loop<ElementStep<Bits, combine_wrapping<Bits, std::plus<>>>>,
          Loops::template loop<ElementStep<Bits, combine_wrapping<Bits, std::multiplies<>>>>,
          Loops::template loop<ElementStep<Integer, first_integer<Integer, std::less<>>>>,
          Loops::template loop<ElementStep<Integer, first_integer<Integer, std::greater<>>>>};
}

template <class Loops, class Format, class Operator>
Reducer float_arithmetic() noexcept {
  if constexpr (std::is_same_v<Format, Float16Format>) {
    return Loops::template float16_loop<Operator>;
  } else {
    return Loops::template loop<FloatStep<Format, Operator>>;
  }
}

template <class Loops, class Format>
ReducerSet float_reducers() noexcept {
  using Bits = Format::Bits;
  return {float_arithmetic<Loops, Format, std::plus<>>(),
          float_arithmetic<Loops, Format, std::multiplies<>>(),
          Loops::template loop<ElementStep<Bits, first_float<Format, std::less<>>>>,
          Loops::template loop<ElementStep<Bits, first_float<Format, std::greater<>>>>};
}

template <class Loops, class Format>
ReducerSet complex_reducers() noexcept {
  return {.sum = float_arithmetic<Loops, Format, std::plus<>>(),
          .product = Loops::template loop<ComplexProductStep<Format>>};
}

template <class Loops>
ReducerSet reducers_of(ElementType type) noexcept {
  using enum ElementType;
  switch (type) {
    case boolean: return bool_reducers<Loops>();
    case int8: return integer_reducers<Loops, std::int8_t>();
    case int16: return integer_reducers<Loops, std::int16_t>();
    case int32: return integer_reducers<Loops, std::int32_t>();
    case int64: return integer_reducers<Loops, std::int64_t>();
    case uint8: return integer_reducers<Loops, std::uint8_t>();
    case uint16: return integer_reducers<Loops, std::uint16_t>();
    case uint32: return integer_reducers<Loops, std::uint32_t>();
    case uint64: return integer_reducers<Loops, std::uint64_t>();
    case float16: return float_reducers<Loops, Float16Format>();
    case bfloat16: return float_reducers<Loops, Bfloat16Format>();
    case float32: return float_reducers<Loops, Float32Format>();
    case float64: return float_reducers<Loops, Float64Format>();
    case complex64: return complex_reducers<Loops, Float32Format>();
    case complex128: return complex_reducers<Loops, Float64Format>();
    case float8_e4m3fn:
    case float8_e5m2: break;
  }
  return {};
}

Reducer pick_reducer(const ReducerSet& set, Reduction reduction) noexcept {
  switch (reduction) {
    case Reduction::sum: return set.sum;
    case Reduction::product: return set.product;
    case Reduction::min: return set.min;
    case Reduction::max: return set.max;
  }
  return nullptr;
}

}  // namespace

Reducer portable_reducer_for(ElementType type, Reduction reduction) noexcept {
  return pick_reducer(reducers_of<PortableLoops>(type), reduction);
}

Reducer reducer_for(ElementType type, Reduction reduction) noexcept {
#if defined(__x86_64__)
  static const bool has_avx2 = Avx2Loops::available();
  if (has_avx2) return pick_reducer(reducers_of<Avx2Loops>(type), reduction);
#endif
  return portable_reducer_for(type, reduction);
}

}  // namespace ferry::detail
