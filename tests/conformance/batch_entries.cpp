// Batches over several pairs of regions.

#include "tests/conformance/region_owner.hpp"

namespace ferry::testing {
namespace {

constexpr std::size_t layer = mib;
constexpr std::size_t moved = 40 * kib;

/// Three keys for parts of the owner's region, the last with the counter, and a region for each.
struct Layers {
  explicit Layers(const Owner& owner) {
    for (std::size_t index = 0; index < 3; ++index) {
      const std::size_t start = index * layer;
      keys.push_back(
          owner.grant(Rights::read_write, start, index < 2 ? layer : region_size - start));
      remote.push_back(ok(owner.peer().open(keys.back())));
      local.push_back(owner.worker.expose(pattern(moved, index + 1)));
    }
    for (std::size_t index = 0; index < 3; ++index)
      entries.push_back({&remote[index], &local[index], ranges});
  }

  std::array<Transfer, 2> ranges{Transfer{0, 100, kib}, Transfer{kib, 100 + kib, moved - kib}};
  Signal signal{counter - 2 * layer};
  std::vector<RegionKey> keys;
  std::vector<RemoteRegion> remote;
  std::vector<Region> local;
  std::vector<BatchEntry> entries;
};

}  // namespace

TEST_CASE("a batch over several regions moves them all ahead of its signal") {
  with_each_owner([](Owner& owner) {
    Layers layers(owner);
    auto seen = owner.contents(1);
    put_batch(layers.entries, layers.signal).detach();
    const Buffer there = ok(seen.wait());
    ok(owner.peer().flush());
    std::swap(layers.entries[0].local, layers.entries[1].local);
    ok(get_batch(layers.entries));
    Buffer back = ok(Buffer::allocate(moved));
    for (std::size_t index = 0; index < 3; ++index) {
      CHECK(has_pattern(there.bytes().subspan(index * layer + 100, moved), moved, index + 1));
      ok(layers.entries[index].local->read(0, back.bytes()));
      CHECK(has_pattern(back.bytes(), moved, index + 1));
    }
  });
}

TEST_CASE("a bad entry refuses the whole batch and one that fails holds back the signal") {
  with_each_owner(
      [](Owner& owner) {
        Layers layers(owner);
        fails(put_batch({}), Errc::invalid_argument);
        const std::array outside{Transfer{0, layer, 1}};
        auto entries = layers.entries;
        entries[1].ranges = outside;
        check_mentions(fails(put_batch(entries), Errc::invalid_argument), "entry 1");
        entries[1] = {};
        fails(put_batch(entries), Errc::invalid_argument);
        fails(put_batch(layers.entries, Signal{3}), Errc::invalid_argument);
        owner.check_untouched();

        ok(owner.peer().call("revoke", Buffer::copy_of(layers.keys[0].bytes())));
        check_mentions(fails(put_batch(layers.entries, layers.signal), Errc::unauthorized),
                       "entry 0");
        ok(owner.peer().flush());
        CHECK(ok(layers.remote[2].atomic<std::uint64_t>(layers.signal.offset, AtomicOp::add, 0)) ==
              0);
        put_batch(layers.entries).detach();
        while (owner.peer().flush().wait()) {
        }
      },
      {{"log_level", "off"}});
}

}  // namespace ferry::testing
