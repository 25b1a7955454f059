#include "actors/worker/requests.hpp"

#include "actors/caf/responses.hpp"
#include "actors/worker/regions/region_state.hpp"

namespace ferry::detail {
namespace {

using RegionCell = Cell<Region>;

/// Answers with the outcome of the call that `start` makes on the region in a cell, which has to be
/// one of this worker's. The region stays in its cell, unless that call has consumed it.
struct WithOwnRegion {
  template <class Start>
  void operator()(const RegionCell& cell, Start start) const {
    auto region = cell.take();
    if (!region) return refuse(self, "the region's cell is empty");
    if (live(Access::state(*region), "Region").worker.get() != &worker) {
      cell.put(std::move(*region));
      return refuse(self, "the region was made by another worker");
    }
    auto outcome = start(*region);
    if (Access::state(*region)) cell.put(std::move(*region));
    respond(self, std::move(outcome));
  }

  caf::event_based_actor& self;
  WorkerState& worker;
};

}  // namespace

caf::message_handler region_requests(caf::event_based_actor& self, WorkerState& worker) {
  const WithOwnRegion with_region{self, worker};
  return {
      [with_region](grant_atom, const RegionCell& cell, Rights rights) {
        with_region(cell, [&](const Region& region) { return region.grant(rights); });
      },
      [with_region](grant_atom, const RegionCell& cell, Rights rights, std::uint64_t offset,
                    std::uint64_t size) {
        with_region(cell, [&](const Region& region) { return region.grant(rights, offset, size); });
      },
      [with_region](grant_atom, const RegionCell& cell, Rights rights,
                    const std::vector<ByteRange>& ranges) {
        with_region(cell, [&](const Region& region) { return region.grant(rights, ranges); });
      },
      [with_region](revoke_atom, const RegionCell& cell, const RegionKey& key) {
        with_region(cell, [&](const Region& region) { return region.revoke(key); });
      },
      [with_region](wait_until_atom, const RegionCell& cell, std::uint64_t offset,
                    std::uint64_t value) {
        with_region(cell, [&](const Region& region) { return region.wait_until(offset, value); });
      },
      [with_region](wait_until_atom, const RegionCell& cell, std::uint64_t offset,
                    std::uint64_t value, caf::timespan limit) {
        with_region(cell, [&](const Region& region) {
          return region.wait_until(offset, value).timeout(limit);
        });
      },
      [with_region](close_atom, const RegionCell& cell) {
        with_region(cell, [](Region& region) { return std::move(region).close(); });
      },
  };
}

}  // namespace ferry::detail
