#include <nanobind/stl/vector.h>

#include "python/native/borrow.hpp"
#include "python/native/module.hpp"
#include "python/native/operation.hpp"

// Remote memory.

namespace ferry::python {
namespace {

/// Views of the memory share the region, so that closing it never leaves them dangling.
using RegionHandle = Consumable<std::shared_ptr<Region>>;

RegionHandle handle_for(Region region) {
  return {std::make_shared<Region>(std::move(region)), "the region is closed"};
}

RegionKey key_of(nb::handle key) {
  const Bytes bytes = snapshot_of(key);
  return value_of(RegionKey::from_bytes(bytes.bytes()));
}

std::optional<Signal> signal_of(nb::handle offset) {
  if (offset.is_none()) return std::nullopt;
  return Signal{number_of(offset, "a signal's offset")};
}

std::vector<Transfer> transfers_of(const nb::list& numbers) {
  std::vector<Transfer> ranges;
  ranges.reserve(numbers.size() / 3);
  for (std::size_t at = 0; at + 2 < numbers.size(); at += 3) {
    ranges.push_back({number_of(numbers[at], "an offset"), number_of(numbers[at + 1], "an offset"),
                      number_of(numbers[at + 2], "a size")});
  }
  return ranges;
}

Future<RegionKey> grant(RegionHandle& self, std::uint8_t rights, nb::handle offset,
                        nb::handle size) {
  const std::size_t start = number_of(offset, "an offset");
  const std::size_t length = number_of(size, "a size");
  return self.get()->grant(Rights{rights}, start, length);
}

/// Ferry's close would give the memory up, so a region that has views only revokes its keys.
Future<void> close_region(RegionHandle& self, const std::vector<nb::bytes>& keys) {
  const std::shared_ptr<Region> region = self.take();
  if (region.use_count() == 1) {
    return std::move(*region).close().then(
        [](Result<Buffer> memory) { return std::move(memory).map([](const Buffer&) {}); });
  }
  std::vector<Future<void>> revoking;
  revoking.reserve(keys.size());
  for (const nb::bytes& key : keys) revoking.push_back(region->revoke(key_of(key)));
  return when_all(std::move(revoking))
      .then([](Result<std::vector<Future<void>>> all) -> Result<void> {
        if (!all) return all.error();
        for (Future<void>& each : *all) {
          // That code is for a key that has been revoked already.
          if (auto revoked = each.wait(); !revoked && revoked != Errc::invalid_argument)
            return revoked;
        }
        return {};
      });
}

nb::object region_view(RegionHandle& self) {
  const std::shared_ptr<Region> region = self.get();
  if (region->device() != Device()) raise({Errc::wrong_type, "the region is on a GPU"});
  return share(region, unsafe::view(*region));
}

void bind_remote(nb::module_& module) {
  using Self = const RemoteRegion&;
  const auto any = nb::arg().none();
  const auto at = [](nb::handle offset) { return number_of(offset, "an offset"); };
  nb::class_<RemoteRegion>(module, "RemoteRegion")
      .def("size", &RemoteRegion::size)
      .def(
          "put",
          [at](Self self, nb::handle offset, nb::handle data, nb::handle signal) {
            return self.put(at(offset), payload_of(data), signal_of(signal));
          },
          any, any, any)
      .def("get", [at](Self self, nb::handle offset,
                       nb::handle size) { return self.get(at(offset), number_of(size, "a size")); })
      .def("get_into",
           [at](Self self, nb::handle offset, nb::handle target) {
             return Operation(self.get_into(at(offset), borrow_buffer(target, Use::write)),
                              [](Result<Buffer, RecvError> got) -> nb::object {
                                return value_of(std::move(got)), nb::none();
                              });
           })
      .def(
          "batch",
          [](Self self, bool puts, RegionHandle& local, const nb::list& numbers,
             nb::handle offset) {
            const auto ranges = transfers_of(numbers);
            const auto signal = signal_of(offset);
            const Region& region = *local.get();
            return puts ? self.put_batch(region, ranges, signal)
                        : self.get_batch(region, ranges, signal);
          },
          any, any, any, any)
      .def("atomic",
           [at](Self self, nb::handle offset, std::uint8_t op, std::uint64_t operand) {
             return self.atomic<std::uint64_t>(at(offset), AtomicOp{op}, operand);
           })
      .def("compare_swap",
           [at](Self self, nb::handle offset, std::uint64_t expected, std::uint64_t desired) {
             return self.compare_swap<std::uint64_t>(at(offset), expected, desired);
           });
}

}  // namespace

void bind_regions(nb::module_& module) {
  module.def("allocate_region", [](const Worker& worker, nb::handle size) {
    return handle_for(value_of(worker.allocate_region(number_of(size, "a size"))));
  });
  module.def("expose", [](const Worker& worker, nb::handle array) {
    return handle_for(worker.expose(borrow_buffer(array, Use::write)));
  });
  module.def("open_region",
             [](const Endpoint& peer, nb::handle key) { return peer.open(key_of(key)); });
  nb::class_<RegionHandle>(module, "Region")
      .def("size", [](RegionHandle& self) { return self.get()->size(); })
      .def("view", region_view)
      .def("grant", grant)
      .def("revoke",
           [](RegionHandle& self, nb::handle bytes) {
             const RegionKey key = key_of(bytes);
             return self.get()->revoke(key);
           })
      .def("wait_until",
           [](RegionHandle& self, nb::handle offset, nb::handle value) {
             const std::size_t counter = number_of(offset, "an offset");
             const std::uint64_t least = number_of(value, "a counter's value");
             return self.get()->wait_until(counter, least);
           })
      .def("close", close_region);
  bind_remote(module);
}

}  // namespace ferry::python
