// The arithmetic of the collectives that reduce.

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>
#include <random>

#include "tests/support/collectives.hpp"

namespace ferry::testing {
namespace {

/// Holds an element of any type exactly, as long as that is a small whole number.
using Number = std::complex<double>;

bool is_complex(ElementType type) { return type >= ElementType::complex64; }
bool is_unsigned(ElementType type) {
  return type >= ElementType::uint8 && type <= ElementType::uint64;
}

/// From -3 to 4, so that no sum or product of three is rounded in any type.
Number number_at(ElementType type, int rank, int index) {
  const int digit = (index >> (3 * rank)) % 8;
  if (type == ElementType::boolean) return digit % 2;
  if (is_complex(type)) return {digit - 3.5, (digit + rank) % 3 - 1.5};
  return digit - 3;
}

Number combined(ElementType type, Reduction reduction, Number left, Number right) {
  if (reduction == Reduction::sum) return left + right;
  if (reduction == Reduction::product)
    return is_complex(type) ? left * right : left.real() * right.real();
  // A negative number has wrapped around to a large one.
  const auto key = [type](Number x) {
    return x.real() + (is_unsigned(type) && x.real() < 0 ? 9 : 0);
  };
  return (key(left) < key(right)) == (reduction == Reduction::min) ? left : right;
}

std::uint16_t half_of(float number) {
  const auto bits = std::bit_cast<std::uint32_t>(number);
  const std::uint32_t magnitude = number == 0 ? 0 : ((bits & 0x7fffffffU) >> 13) - (112U << 10);
  return static_cast<std::uint16_t>(((bits >> 16) & 0x8000U) | magnitude);
}

void append_element(std::string& bytes, ElementType type, Number number) {
  const auto append = [&](const void* value) {
    bytes.append(static_cast<const char*>(value), size_of(type));
  };
  const std::complex<float> single(number);
  if (type == ElementType::float64 || type == ElementType::complex128) return append(&number);
  if (type == ElementType::float32 || type == ElementType::complex64) return append(&single);
  auto bits = static_cast<std::int64_t>(number.real());
  if (type == ElementType::boolean) bits = bits != 0 ? 1 : 0;
  if (type == ElementType::float16) bits = half_of(single.real());
  if (type == ElementType::bfloat16) bits = std::bit_cast<std::uint32_t>(single.real()) >> 16;
  append(&bits);
}

/// What each rank gets from `all_reduce` of its own element of `inputs`.
std::vector<std::string> all_reduced(const Ranks& ranks, ElementType type, Reduction reduction,
                                     const std::vector<std::string>& inputs,
                                     bool reversed = false) {
  std::vector<Future<Tensor, SendError<Tensor>>> calls(inputs.size());
  for (std::size_t turn = 0; turn < inputs.size(); ++turn) {
    const std::size_t rank = reversed ? inputs.size() - 1 - turn : turn;
    Tensor data =
        ok(Tensor::allocate(type, {std::ssize(inputs[rank]) / std::int64_t(size_of(type))}));
    std::memcpy(data.data(), inputs[rank].data(), inputs[rank].size());
    calls[rank] = ranks.groups[rank].all_reduce(std::move(data), reduction);
  }
  std::vector<std::string> results;
  results.reserve(calls.size());
  for (auto& call : calls) results.push_back(text_of(ok(call.wait()).into_buffer()));
  return results;
}

std::string bytes_of_floats(const std::vector<float>& floats) {
  return {reinterpret_cast<const char*>(floats.data()), floats.size() * sizeof(float)};
}

float float_at(const std::string& bytes, std::size_t index) {
  float number = 0;
  std::memcpy(&number, &bytes.at(index * sizeof number), sizeof number);
  return number;
}

bool all_equal(const std::vector<std::string>& results, const std::string& expected) {
  return std::ranges::count(results, expected) == std::ssize(results);
}

/// Whether `sums` are those of `inputs` up to rounding, and whether the rounding depends on order.
bool are_rounded_sums(const std::string& sums, const std::vector<std::string>& inputs) {
  bool order_matters = false;
  for (std::size_t index = 0; index < sums.size() / sizeof(float); ++index) {
    double exact = 0;
    float forwards = 0;
    float backwards = 0;
    for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
      exact += float_at(inputs[rank], index);
      forwards += float_at(inputs[rank], index);
      backwards += float_at(inputs[inputs.size() - 1 - rank], index);
    }
    if (!(std::abs(float_at(sums, index) - exact) < 1e-5)) return false;
    order_matters |= forwards != backwards;
  }
  return order_matters;
}

}  // namespace

TEST_CASE("every reduction works on every element type") {
  const Ranks ranks(3, {}, Ranks::Workers::local);
  for (std::uint8_t number = 1; ElementType{number} < ElementType::float8_e4m3fn; ++number) {
    const ElementType type{number};
    for (const Reduction reduction :
         {Reduction::sum, Reduction::product, Reduction::min, Reduction::max}) {
      if (is_complex(type) && reduction >= Reduction::min) continue;
      std::vector<std::string> inputs(3);
      std::string expected;
      // Every combination of values, and a few more that fill no vector register.
      for (int index = 0; index < 515; ++index) {
        Number all;
        for (int rank = 0; std::string & input : inputs) {
          const Number own = number_at(type, rank, index);
          append_element(input, type, own);
          all = rank++ == 0 ? own : combined(type, reduction, all, own);
        }
        append_element(expected, type, all);
      }
      CHECK_MESSAGE(all_equal(all_reduced(ranks, type, reduction, inputs), expected), type,
                    ", reduction ", static_cast<int>(reduction));
    }
  }
}

TEST_CASE("every rank and a repeat get the same bits from a sum that depends on its order") {
  std::minstd_rand random(1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  for (const int size : {3, 6, 7}) {
    const Ranks ranks(size);
    // These take other paths: they run within the call, and reduce in the link's ring.
    const Ranks others(size, {{"shm_ring_size", "512K"}}, Ranks::Workers::local);
    run_trial(others.groups, {Collective::barrier});
    for (const std::size_t bytes : {kib, medium_size, 60 * kib + 4}) {
      std::vector<std::string> inputs(ranks.groups.size());
      for (std::string& input : inputs) {
        std::vector<float> floats(bytes / sizeof(float));
        for (float& each : floats) each = uniform(random) / 3;
        input = bytes_of_floats(floats);
      }
      const auto sums = all_reduced(ranks, ElementType::float32, Reduction::sum, inputs);
      CHECK(are_rounded_sums(sums.front(), inputs));
      CHECK(all_equal(sums, sums.front()));
      CHECK(all_equal(all_reduced(others, ElementType::float32, Reduction::sum, inputs, true),
                      sums.front()));
    }
  }
}

TEST_CASE("every rank gets the same zero and the same NaN") {
  const Ranks ranks(4, {}, Ranks::Workers::local);
  std::vector<std::string> inputs;
  for (std::uint32_t rank = 0; rank < 4; ++rank) {
    const auto own_nan = std::bit_cast<float>(0x7fc00001U + rank);
    inputs.push_back(bytes_of_floats(
        {rank % 2 == 0 ? 0.0F : -0.0F, own_nan, rank == 0 ? own_nan : 1, rank == 3 ? own_nan : 1}));
  }
  for (const Reduction reduction :
       {Reduction::sum, Reduction::product, Reduction::min, Reduction::max}) {
    const auto results = all_reduced(ranks, ElementType::float32, reduction, inputs);
    CHECK(all_equal(results, results.front()));
    CHECK(float_at(results.front(), 0) == 0);
    for (std::size_t index = 1; index < 4; ++index)
      CHECK(std::isnan(float_at(results.front(), index)));
  }
}

TEST_CASE("one number is reduced, and an integer wraps around") {
  const Ranks ranks(3);
  constexpr int most = std::numeric_limits<int>::max();
  std::vector<Future<int>> sums;
  std::vector<Future<int>> least;
  for (const Group& group : ranks.groups) {
    sums.push_back(group.all_reduce_value(most));
    least.push_back(group.all_reduce_value(5 - group.rank(), Reduction::min));
  }
  for (auto& sum : sums) CHECK(ok(sum.wait()) == most - 2);
  for (auto& each : least) CHECK(ok(each.wait()) == 3);
}

TEST_CASE("reduce and reduce_scatter use the reduction that they are given") {
  const Ranks ranks(3);
  for (const std::int64_t part : {2, 1000, 10'000}) {
    const auto count = static_cast<std::size_t>(3 * part);
    std::vector<Future<Tensor, SendError<Tensor>>> products;
    std::vector<Future<Tensor, SendError<Tensor>>> greatest;
    for (const Group& group : ranks.groups) {
      const auto data = [&] {
        return ok(Tensor::adopt({3 * part}, std::vector(count, 2 + group.rank())));
      };
      products.push_back(group.reduce_scatter(data(), Reduction::product));
      greatest.push_back(group.reduce(1, data(), Reduction::max));
    }
    for (auto& product : products) {
      const Tensor own = ok(product.wait());
      CHECK(std::ranges::count(ok(own.view<int>()), 24) == part);
    }
    const Tensor at_root = ok(greatest[1].wait());
    CHECK(std::ranges::count(ok(at_root.view<int>()), 4) == 3 * part);
    for (auto* other : {&greatest.front(), &greatest.back()}) ok(other->wait());
  }
}

}  // namespace ferry::testing
