#include "tests/gpu/cuda.hpp"
#include "tests/reference/matrix.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

template <class T>
void echo_arrays(Result<Buffer> (*allocate)(const Allocation&)) {
  in_both_modes(each_gpu_path(), [allocate](const Options& options) {
    const Pair pair(options, echo_through_gpu);
    for (const std::size_t count : element_counts) {
      const Allocation wanted{count * sizeof(T), gpu()};
      auto receiving = pair.peer().recv_exact(1, ok(allocate(wanted)));
      ok(pair.peer().send_sync(1, filled(ok(allocate(wanted)), count)));
      const Shape shape{static_cast<std::int64_t>(count)};
      const Tensor back = ok(Tensor::wrap(element_type_of<T>, shape, ok(receiving.wait()).buffer));
      CHECK((back.device() == gpu() && holds_pattern(back.buffer(), wanted.size, count)));
    }
  });
}

}  // namespace

TEST_CASE_TEMPLATE("typed arrays in Ferry's device memory are echoed exactly in both modes", T,
                   std::uint8_t, std::int64_t, double) {
  echo_arrays<T>(default_allocator);
}

TEST_CASE_TEMPLATE(
    "typed arrays in the application's device memory are echoed exactly in both modes", T,
    std::uint8_t, std::int64_t, double) {
  echo_arrays<T>(allocate_own_on_gpu);
}

}  // namespace ferry::testing
