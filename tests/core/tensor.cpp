#include "ferry/tensor.hpp"

#include <algorithm>
#include <complex>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>

#include "ferry/device.hpp"
#include "tests/support/testing.hpp"

#if __has_include(<dlpack/dlpack.h>)
#include "ferry/dlpack.hpp"
#include "tests/support/dlpack_1.hpp"
#define FERRY_TEST_DLPACK
#endif

namespace ferry::testing {
namespace {

constexpr std::int64_t huge = std::numeric_limits<std::int64_t>::max();

template <class T>
std::vector<T> elements_of(const Tensor& tensor) {
  const auto view = ok(tensor.view<T>());
  return {view.begin(), view.end()};
}

template <class T>
concept Viewable = requires { *std::declval<T>().template view<float>(); };
static_assert(Viewable<Tensor&> && Viewable<const Tensor&> && !Viewable<Tensor>);
static_assert(!std::is_copy_constructible_v<Tensor> &&
              std::is_nothrow_move_constructible_v<Tensor>);
static_assert(Element<long long> && Element<const bool> && !Element<char> && !Element<float*>);

}  // namespace

TEST_CASE("the CPU is named as people write it") {
  for (const char* name : {"cpu", "CPU:0", "/device:CPU:0", " /DEVICE:cpu:0\n"}) {
    CHECK(ok(Device::named(name)) == Device());
  }
  CHECK(devices().front() == Device());
  CHECK(Device().name() == "cpu");
  CHECK(Device().kind() == MemoryKind::host);
}

TEST_CASE("an absent or unknown device is an error that lists those present") {
  for (const char* name : {"cuda:70", "GPU:70", "/device:GPU:70", "cpu:1"}) {
    check_mentions(fails(Device::named(name), Errc::not_found), "present: cpu");
  }
  for (const char* name : {"", "tpu:0", "cuda:", "cuda:-1", "cpu:0:0", "cuda0", "/device:", ":0",
                           "cuda:99999999999"}) {
    check_mentions(fails(Device::named(name), Errc::invalid_argument), "present: cpu");
  }
}

TEST_CASE("a new tensor holds zeros in any shape") {
  const Tensor matrix = ok(Tensor::allocate(ElementType::float32, {2, 3}));
  CHECK(matrix.shape() == Shape{2, 3});
  CHECK(matrix.device() == Device());
  CHECK(elements_of<float>(matrix) == std::vector<float>(6));
  CHECK(ok(Tensor::allocate(ElementType::complex128, {})).element_count() == 1);
  CHECK(ok(Tensor::allocate(ElementType::int8, {4, 0, 2})).element_count() == 0);
  CHECK(ok(Tensor::allocate(ElementType::bfloat16, Shape(32, 1))).element_count() == 1);
}

TEST_CASE("a bad type or shape is refused") {
  const auto refused = [](ElementType type, Shape shape) {
    return fails(Tensor::allocate(type, std::move(shape)), Errc::invalid_argument);
  };
  check_mentions(refused(ElementType{0}, {1}), "0 is not");
  check_mentions(refused(ElementType{18}, {1}), "18 is not");
  check_mentions(refused(ElementType::int8, Shape(33, 1)), "not 33");
  check_mentions(refused(ElementType::int8, {0, -1}), "[0, -1] has a negative");
  check_mentions(refused(ElementType::int16, {huge}), "too large");
  check_mentions(refused(ElementType::int8, {0, 1LL << 32, 1LL << 32}), "too large");
  fails(Tensor::allocate(ElementType::int8, {huge}), Errc::out_of_memory);
}

TEST_CASE("wrapping takes a buffer only if it fits") {
  Buffer whole = pattern(17);
  Buffer odd = ok(whole.split(1));
  const std::byte* const address = std::as_const(odd).bytes().data();
  // NOLINTBEGIN(bugprone-use-after-move,clang-analyzer-cplusplus.Move): a failure moves nothing.
  check_mentions(
      fails(Tensor::wrap(ElementType::int8, {3}, std::move(odd)), Errc::invalid_argument),
      "has 3 bytes, but the data has 16");
  check_mentions(
      fails(Tensor::wrap(ElementType::int32, {4}, std::move(odd)), Errc::invalid_argument),
      "not aligned");
  Buffer back = ok(Tensor::wrap(ElementType::uint8, {4, 4}, std::move(odd))).into_buffer();
  // NOLINTEND(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  CHECK(back.bytes().data() == address);
}

TEST_CASE("adopting takes a vector without a copy and only if it fits") {
  using Complex = std::complex<float>;
  std::vector<Complex> values{{1, 2}, {3, 4}};
  const Complex* const address = values.data();
  fails(Tensor::adopt({3}, std::move(values)), Errc::invalid_argument);
  // NOLINTNEXTLINE(bugprone-use-after-move,clang-analyzer-cplusplus.Move): that moved nothing.
  Tensor tensor = ok(Tensor::adopt({2, 1}, std::move(values)));
  CHECK(tensor.type() == ElementType::complex64);
  CHECK(ok(tensor.view<Complex>()).data() == address);
  CHECK(ok(std::move(tensor).into_buffer().release<std::vector<Complex>>()).data() == address);
}

TEST_CASE("a view must be of the type that the tensor holds") {
  Tensor tensor = ok(Tensor::allocate(ElementType::boolean, {3}));
  check_mentions(fails(tensor.view<std::uint8_t>(), Errc::wrong_type), "bool, not uint8");
  ok(tensor.view<bool>())[1] = true;
  CHECK(elements_of<bool>(tensor) == std::vector{false, true, false});
  tensor.bytes()[2] = std::byte{7};
  check_mentions(fails(tensor.view<bool>(), Errc::wrong_type), "element 2 of the tensor is 7");
}

TEST_CASE("a copy of a tensor shares nothing with it") {
  Tensor original = ok(Tensor::adopt({1, 2}, std::vector{1, 2}));
  const Tensor copy = ok(original.copy_to(Device()));
  ok(original.view<int>())[0] = 9;
  CHECK(copy.shape() == Shape{1, 2});
  CHECK(elements_of<int>(copy) == std::vector{1, 2});
}

TEST_CASE("a moved-from tensor is empty") {
  Tensor first = ok(Tensor::adopt({2}, std::vector{1.0, 2.0}));
  Tensor second = std::move(first);
  CHECK(std::move(second).into_buffer().size() == 16);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  for (const Tensor* emptied : {&first, &second}) {
    CHECK(emptied->shape() == Shape{0});
    CHECK(ok(emptied->view<double>()).empty());
    CHECK(ok(emptied->copy_to(Device())).shape() == Shape{0});
  }
}

#ifdef FERRY_TEST_DLPACK
namespace {

/// Another library's tensor of int32, over memory that holds 0, 1, 2 and so on.
struct Foreign : detail::Immovable {
  explicit Foreign(Shape lengths, Shape steps = {}, std::size_t memory_size = 24)
      : memory(memory_size), shape(std::move(lengths)), strides(std::move(steps)) {
    std::iota(memory.begin(), memory.end(), 0);
    tensor.data = memory.data();
    tensor.device = {kDLCPU, 0};
    tensor.ndim = static_cast<int>(shape.size());
    tensor.dtype = {kDLInt, 32, 1};
    tensor.shape = shape.data();
    tensor.strides = strides.empty() ? nullptr : strides.data();
    managed.manager_ctx = this;
    managed.deleter = [](DLManagedTensor* self) {
      ++static_cast<Foreign*>(self->manager_ctx)->deletions;
    };
  }

  std::vector<int> memory;
  Shape shape;
  Shape strides;
  DLManagedTensor managed{};
  DLTensor& tensor = managed.dl_tensor;
  int deletions = 0;
};

/// The offset of each element in row-major order, worked out one at a time.
std::vector<int> offsets_of(const Shape& shape, const Shape& strides) {
  std::vector<int> offsets;
  const auto count = std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
  for (std::int64_t element = 0; element < count; ++element) {
    std::int64_t rest = element;
    std::int64_t offset = 0;
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      offset += rest % shape[axis] * strides[axis];
    }
    offsets.push_back(static_cast<int>(offset));
  }
  return offsets;
}

}  // namespace

TEST_CASE("every element type goes through DLPack and back without a copy") {
  const std::vector<std::pair<int, int>> codes_and_bits{
      {6, 8},  {0, 8},  {0, 16}, {0, 32}, {0, 64}, {1, 8},   {1, 16}, {1, 32}, {1, 64},
      {2, 16}, {4, 16}, {2, 32}, {2, 64}, {5, 64}, {5, 128}, {10, 8}, {12, 8}};
  std::uint8_t number = 0;
  for (const auto& expected : codes_and_bits) {
    const ElementType type{++number};
    Tensor tensor = ok(Tensor::allocate(type, {2, 3, 4}));
    const void* const address = tensor.bytes().data();
    DLManagedTensor* exported = to_dlpack(std::move(tensor));
    const DLTensor& described = exported->dl_tensor;
    CHECK(std::pair<int, int>(described.dtype.code, described.dtype.bits) == expected);
    CHECK(Shape(described.strides, described.strides + described.ndim) == Shape{12, 4, 1});
    const Tensor back = ok(from_dlpack(exported));
    CHECK(back.type() == type);
    CHECK(back.shape() == Shape{2, 3, 4});
    CHECK(back.bytes().data() == address);
  }
  for (const Shape& shape : {Shape{}, Shape{3, 0}, Shape(32, 1)}) {
    CHECK(ok(from_dlpack(to_dlpack(ok(Tensor::allocate(ElementType::int8, shape))))).shape() ==
          shape);
  }
}

TEST_CASE("a versioned tensor is shared unless it is read-only or of another version") {
  DLManagedTensorVersioned* exported =
      to_dlpack_versioned(ok(Tensor::wrap(ElementType::uint8, {64}, pattern(64))));
  const void* const address = exported->dl_tensor.data;
  CHECK((exported->version.major == 1 && exported->flags == 0));
  exported->version.major = 2;
  check_mentions(fails(from_dlpack(exported), Errc::unsupported), "version 2");
  exported->version.major = 1;
  Tensor shared = ok(from_dlpack(exported));
  CHECK(shared.data() == address);
  exported = to_dlpack_versioned(std::move(shared));
  exported->flags = 1;
  Tensor copy = ok(from_dlpack(exported));
  CHECK((copy.data() != address && has_pattern(copy.bytes(), 64)));
}

TEST_CASE("the deleter of an exported tensor frees its memory") {
  int word = 0;
  bool freed = false;
  DLManagedTensor* exported = to_dlpack(ok(Tensor::wrap(
      ElementType::int32, {}, unsafe::borrow(&word, sizeof word, [&freed] { freed = true; }))));
  CHECK_FALSE(freed);
  exported->deleter(exported);
  CHECK(freed);
}

TEST_CASE("dense DLPack data is shared until its last user goes") {
  Foreign foreign({2, 1, 3}, {3, huge, 1});
  foreign.tensor.byte_offset = 8;
  foreign.tensor.device.device_type = kDLCUDAHost;
  Tensor tensor = ok(from_dlpack(&foreign.managed));
  CHECK(ok(tensor.view<int>()).data() == &foreign.memory[2]);
  Buffer front = std::move(tensor).into_buffer();
  Buffer back = ok(front.split(4));
  front = {};
  CHECK(foreign.deletions == 0);
  back = {};
  CHECK(foreign.deletions == 1);
}

TEST_CASE("a DLPack tensor needs no deleter and an empty one needs no data") {
  Foreign unmanaged({2});
  unmanaged.managed.deleter = nullptr;
  CHECK(elements_of<int>(ok(from_dlpack(&unmanaged.managed))) == std::vector{0, 1});

  Foreign empty({5, 0}, {huge, -7});
  empty.tensor.data = nullptr;
  CHECK(ok(from_dlpack(&empty.managed)).shape() == Shape{5, 0});
  CHECK(empty.deletions == 1);
}

TEST_CASE("misaligned DLPack data is copied") {
  Foreign foreign({3});
  foreign.tensor.byte_offset = 1;
  const Tensor tensor = ok(from_dlpack(&foreign.managed));
  CHECK(foreign.deletions == 1);
  CHECK(std::ranges::equal(std::as_bytes(ok(tensor.view<int>())),
                           std::as_bytes(std::span(foreign.memory)).subspan(1, 12)));
}

TEST_CASE("a DLPack tensor that is refused stays with its owner") {
  fails(from_dlpack(nullptr), Errc::invalid_argument);
  const auto check_refused = [](Errc code, std::string_view why, void (*spoil)(DLTensor&)) {
    Foreign foreign({3, 3}, {3, 1});
    spoil(foreign.tensor);
    check_mentions(fails(from_dlpack(&foreign.managed), code), why);
    CHECK(foreign.deletions == 0);
  };
  using enum Errc;
  check_refused(unsupported, "4 lanes", [](DLTensor& it) { it.dtype.lanes = 4; });
  check_refused(unsupported, "code 3 and 32", [](DLTensor& it) { it.dtype.code = 3; });
  check_refused(unsupported, "code 0 and 4", [](DLTensor& it) { it.dtype.bits = 4; });
  check_refused(unsupported, "type 10", [](DLTensor& it) { it.device.device_type = kDLROCM; });
  check_refused(unsupported, "type 17", [](DLTensor& it) {
    const std::int32_t newer = 17;
    std::memcpy(&it.device.device_type, &newer, sizeof newer);
  });
  check_refused(invalid_argument, "not -1", [](DLTensor& it) { it.ndim = -1; });
  check_refused(invalid_argument, "not 33", [](DLTensor& it) { it.ndim = 33; });
  check_refused(invalid_argument, "shape pointer", [](DLTensor& it) { it.shape = nullptr; });
  check_refused(invalid_argument, "data pointer", [](DLTensor& it) { it.data = nullptr; });
  check_refused(invalid_argument, "negative", [](DLTensor& it) { it.shape[1] = -2; });
  check_refused(invalid_argument, "offset", [](DLTensor& it) { it.byte_offset = ~0ULL; });
  check_refused(invalid_argument, "stride", [](DLTensor& it) { it.strides[0] = huge; });
  check_refused(invalid_argument, "stride", [](DLTensor& it) { it.strides[0] = -huge / 4; });
  check_refused(out_of_memory, "cannot allocate", [](DLTensor& it) {
    it.shape[0] = 1LL << 58;
    it.strides[0] = 0;
  });
}

TEST_CASE("any strides give the elements in row-major order and only dense ones share") {
  std::mt19937 random(7);
  const auto between = [&random](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  for (int round = 0; round < 3000; ++round) {
    CAPTURE(round);
    Shape shape(static_cast<std::size_t>(between(0, 5)));
    Shape strides(shape.size());
    std::int64_t dense_stride = 1;
    for (std::size_t axis = shape.size(); axis-- > 0; dense_stride *= shape[axis]) {
      shape[axis] = between(1, 4);
      strides[axis] = between(0, 2) > 0 ? dense_stride : between(-9, 9);
    }
    std::vector<int> expected = offsets_of(shape, strides);
    const auto [lowest, highest] = std::ranges::minmax(expected);
    for (int& offset : expected) offset -= lowest;

    // No slack on either side, so that a sanitizer sees a stray read.
    Foreign foreign(shape, strides, static_cast<std::size_t>(highest - lowest) + 1);
    foreign.tensor.byte_offset = static_cast<std::size_t>(-lowest) * sizeof(int);
    {
      const Tensor tensor = ok(from_dlpack(&foreign.managed));
      REQUIRE(elements_of<int>(tensor) == expected);
      const bool shared = ok(tensor.view<int>()).data() == foreign.memory.data();
      REQUIRE(shared == (expected == foreign.memory));
      REQUIRE(foreign.deletions == (shared ? 0 : 1));
    }
    REQUIRE(foreign.deletions == 1);
  }
}
#endif

}  // namespace ferry::testing
