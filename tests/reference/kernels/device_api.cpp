#include "tests/gpu/region_owner.hpp"
#include "tests/reference/kernels/kernels.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

bool lacks_a_gpu() {
  const auto names = gpu_names();
  const char* obstacle = names ? why_runtime_is_unusable() : names.error().message().c_str();
  if (obstacle != nullptr) skip(std::string("kernels need a real GPU: ") + obstacle);
  return obstacle != nullptr;
}

}  // namespace

TEST_CASE("a kernel puts as a thread and a warp and a block and signals behind its data") {
  if (lacks_a_gpu()) return;
  const GpuOwner owner(Options{{"transports", "shm"}});
  const Buffer source = pattern(mib, 7);
  const Region local = owner.worker.expose(ok(source.copy_to(gpu())));
  const DeviceList list = ok(DeviceList::create(
      gpu(), std::array{DeviceEntry{&owner.remote}, DeviceEntry{&owner.remote, &local}}));
  std::int64_t signals = 0;
  for (int level = 0; level < 3; ++level) {
    for (const std::size_t shift : {std::size_t{0}, std::size_t{4}, std::size_t{1}}) {
      const std::size_t offset = static_cast<std::size_t>(signals) * mib + shift;
      const std::size_t size = 100'003;
      CHECK(put_from_kernel(list.view(), {level, 1, 16, offset, size, counter_at}) == 0);
      const Buffer there = owner.contents(++signals);
      CHECK(there.text().substr(offset, size) == source.text().substr(16, size));
    }
  }
}

TEST_CASE("a kernel's put out of bounds is an error and host and kernel read the counter") {
  if (lacks_a_gpu()) return;
  const Node node;
  const Loopback ends(node.worker);
  const Region local = node.worker.expose(gpu_pattern(64));
  const Region target = node.worker.expose(ok(ok(Buffer::allocate(40)).copy_to(gpu())));
  const RemoteRegion remote = ok(ends.client.open(ok(target.grant(Rights::write))));
  const DeviceList list = ok(DeviceList::create(gpu(), std::array{DeviceEntry{&remote, &local}}));
  CHECK(put_from_kernel(list.view(), {0, 1, 0, 0, 8, 32}) == 1);
  CHECK(put_from_kernel(list.view(), {1, 0, 0, 0, 41, 32}) == 2);
  CHECK(put_from_kernel(list.view(), {2, 0, 60, 0, 8, 32}) == 2);
  CHECK(put_from_kernel(list.view(), {0, 0, 0, ~std::uint64_t{0}, 8, 32}) == 2);
  CHECK(put_from_kernel(list.view(), {0, 0, 0, 0, 8, 40}) == 2);
  CHECK(put_from_kernel(list.view(), {0, 0, 0, 0, 8, 28}) == 3);
  CHECK((ok(target.load<std::uint64_t>(0)) == 0 && ok(target.load<std::uint64_t>(32)) == 0));
  CHECK(put_from_kernel(list.view(), {2, 0, 0, 0, 32, 32}) == 0);
  CHECK(ok(target.wait_until(32, 1)) == 1);
  CHECK(read_counter_in_kernel(unsafe::view(target).data() + 32) == 1);
}

}  // namespace ferry::testing
