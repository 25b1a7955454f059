#pragma once

#include "tests/gpu/cuda.hpp"

namespace ferry::testing {

inline constexpr std::size_t data_size = 12 * mib;
inline constexpr std::size_t counter_at = data_size;

enum class RegionKind : std::uint8_t { gpu, shared, heap };

/// Owns a region with a pattern and a counter behind it, and sends its key. It then takes orders.
inline void own_gpu_region(Side& side) {
  const auto kind = static_cast<RegionKind>(ok(side.peer().recv_value<int>("kind")));
  Region region = kind == RegionKind::shared
                      ? ok(side.worker.allocate_region(data_size + 8))
                      : side.worker.expose(kind == RegionKind::gpu ? own_gpu_pattern(data_size + 8)
                                                                   : pattern(data_size + 8));
  Buffer contents = pattern(data_size);
  ok(region.write(0, contents.bytes()));
  ok(region.write(counter_at, std::array<std::byte, 8>{}));
  const RegionKey key = ok(region.grant(Rights::read_write));
  ok(side.peer().send_value("key", key));
  while (const auto order = side.peer().recv_value<std::int64_t>("order").wait()) {
    if (*order < 0) {
      ok(region.revoke(key));
      Buffer memory = ok(std::move(region).close());
      if (kind == RegionKind::gpu) ok(memory.release<OwnDeviceMemory>());
      ok(side.peer().send_copy("closed", ""));
      return idle(side);
    }
    const auto value = static_cast<std::uint64_t>(*order);
    const std::uint64_t seen = ok(region.wait_until(counter_at, value));
    CHECK(seen == ok(region.load<std::uint64_t>(counter_at)));
    ok(region.read(0, contents.bytes()));
    ok(side.peer().send_copy("contents", contents.bytes()));
  }
}

struct GpuOwner : Pair {
  explicit GpuOwner(const Options& its_options, RegionKind kind = RegionKind::gpu)
      : Pair(its_options, own_gpu_region), remote(open(kind)) {}

  /// The owner's own view of its memory, once the counter has reached `value`.
  [[nodiscard]] Buffer contents(std::int64_t value) const {
    ok(peer().send_value("order", value));
    return ok(peer().recv("contents")).data;
  }

  /// Has the owner revoke the key, close the region and free its memory.
  [[nodiscard]] Future<Message> close() const {
    ok(peer().send_value("order", std::int64_t{-1}));
    return peer().recv("closed");
  }

  RemoteRegion remote;

 private:
  [[nodiscard]] RemoteRegion open(RegionKind kind) const {
    ok(peer().send_value("kind", static_cast<int>(kind)));
    return ok(peer().open(ok(peer().recv_value<RegionKey>("key"))));
  }
};

}  // namespace ferry::testing
