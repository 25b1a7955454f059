#pragma once

#include <cstring>

#include "tests/support/pair.hpp"

namespace ferry::testing {

inline constexpr std::size_t region_size = 6 * mib;
inline constexpr std::size_t counter = region_size - 8;

/// Owns a region of the kind that it is told, with a pattern in all but the counter, and does as it
/// is called to.
inline void own_region(Side& side) {
  const bool shared = ok(side.peer().recv_value<int>("shared")) != 0;
  const Region region = shared ? ok(side.worker.allocate_region(region_size))
                               : side.worker.expose(ok(Buffer::allocate(region_size)));
  const Buffer contents = pattern(counter);
  ok(region.write(0, contents.bytes()));
  side.worker.on_am("grant", [&region](ActiveMessage message) -> Task<Result<Buffer>> {
    const auto [rights, offset, size] = ok(message.data.as<std::array<std::size_t, 3>>());
    FERRY_CO_TRY(const RegionKey key,
                 co_await region.grant(static_cast<Rights>(rights), offset, size));
    co_return Buffer::copy_of(key.bytes());
  });
  side.worker.on_am("grant list", [&region](ActiveMessage message) -> Task<Result<Buffer>> {
    std::vector<ByteRange> ranges(message.data.size() / sizeof(ByteRange));
    std::memcpy(ranges.data(), message.data.data(), message.data.size());
    FERRY_CO_TRY(const RegionKey key, co_await region.grant(Rights::read_write, std::move(ranges)));
    co_return Buffer::copy_of(key.bytes());
  });
  side.worker.on_am("revoke", [&region](ActiveMessage message) -> Task<Result<Buffer>> {
    FERRY_CO_TRY(co_await region.revoke(ok(RegionKey::from_bytes(message.data.bytes()))));
    co_return Buffer();
  });
  side.worker.on_am("read at signal", [&region](ActiveMessage message) -> Task<Result<Buffer>> {
    FERRY_CO_TRY(co_await region.wait_until(counter, ok(message.data.as<std::uint64_t>())));
    FERRY_CO_TRY(Buffer copy, Buffer::allocate(counter));
    FERRY_CO_TRY(region.read(0, copy.bytes()));
    co_return std::move(copy);
  });
  side.tell();
  idle(side);
}

struct Owner : Pair {
  Owner(const Options& its_options, bool shared) : Pair(its_options, own_region) {
    ok(peer().send_value("shared", shared ? 1 : 0));
    hear();
  }

  [[nodiscard]] RegionKey grant(Rights rights, std::size_t offset = 0,
                                std::size_t size = region_size) const {
    const std::array request{static_cast<std::size_t>(rights), offset, size};
    return ok(ok(peer().call("grant", Buffer::copy_of(std::as_bytes(std::span(request)))))
                  .as<RegionKey>());
  }
  [[nodiscard]] RegionKey grant_list(const std::vector<ByteRange>& ranges) const {
    return ok(ok(peer().call("grant list", Buffer::copy_of(std::as_bytes(std::span(ranges)))))
                  .as<RegionKey>());
  }
  [[nodiscard]] RemoteRegion open() const { return ok(peer().open(grant(Rights::read_write))); }

  /// The owner's own view of its memory, once the counter has reached `value`.
  [[nodiscard]] Future<Buffer> contents(std::uint64_t value = 0) const {
    return peer().call("read at signal", Buffer::copy_of(std::as_bytes(std::span(&value, 1))));
  }
  void check_untouched() const {
    const Buffer now = ok(contents());
    CHECK(has_pattern(now.bytes(), counter));
  }
};

/// On each link, with a region that Ferry allocates and with one of the application's.
inline void with_each_owner(void (*test)(Owner&), const Options& more = {}) {
  const Options options = each_link(more);
  for (const bool shared : {true, false}) {
    CAPTURE(shared);
    Owner owner(options, shared);
    CHECK(owner.open().why_served().has_value() ==
          (!testing_verbs() && (!shared || options.front().second == "tcp")));
    test(owner);
  }
}

}  // namespace ferry::testing
