#include "ferry/device_list.hpp"

#include "actors/endpoint/rma/access_operation.hpp"
#include "ferry/detail/join.hpp"
#include "transports/cuda/mover.hpp"

namespace ferry {
namespace {

using namespace detail;

/// The objects that one entry of a device list keeps alive.
struct Reached {
  std::shared_ptr<RemoteState> remote;
  std::shared_ptr<RegionState> local;
  bool sole_signaller;
  Slice mapping;
};

// Maps an entry's remote region so that kernels at `user` can write it. Call it on the entry's
// worker.
Result<DeviceView::Entry> map_for_kernels(Reached& entry, const gpu::Place& user) {
  ImportedKey& imported = *entry.remote->imported;
  Session& session = entry.remote->endpoint.session();
  if (const auto& refusal = session.refusal()) return *refusal;
  if (imported.revoked) return Error(Errc::unauthorized, "its key was revoked");
  if (!allows(imported.terms.rights, Rights::write))
    return Error(Errc::unauthorized, "its key does not allow writing");
  if (imported.terms.ipc.kind == IpcDescriptor::Kind::host_memory)
    return Error(Errc::invalid_argument, "its remote region is empty or in host memory");
  if (!imported.ranges.empty())
    return Error(Errc::unsupported,
                 "its key covers a list of ranges, and a kernel needs one range");
  const Slice local = entry.local ? entry.local->device_memory(entry.local->memory) : Slice();
  if (entry.local && !gpu::is_on_gpu(local))
    return Error(Errc::invalid_argument, "its local region is in host memory");
  const auto reached = [&]() -> Result<void> {
    FERRY_TRY(entry.mapping, gpu::map_region(entry.remote->endpoint.gpu_peer(), imported, user));
    const gpu::Place& place = gpu::place_of(entry.mapping);
    if (imported.terms.ipc.needs_opening() && place.context != user.context)
      return Error(Errc::unsupported, "it is mapped for another device; open its key again");
    FERRY_TRY(gpu::driver().enable_peer_access(user, place));
    return local.bytes.empty() ? Result<void>()
                               : gpu::driver().enable_peer_access(user, gpu::place_of(local));
  }();
  if (!reached)
    return make_error(Errc::unsupported, "kernels cannot reach it: {}", reached.error().message());
  const std::uint32_t owner = imported.terms.ipc.needs_opening()
                                  ? gpu::fingerprint_in(imported.terms.ipc)
                                  : gpu::driver().fingerprint(entry.mapping.device().index());
  if (!entry.sole_signaller && owner != 0 &&
      !gpu::driver().has_native_atomics(user.device, owner)) {
    return Error(Errc::unsupported,
                 "its GPU has no native atomics with this one, so signals could be lost; set "
                 "sole_signaller if only this GPU updates its counters");
  }
  return DeviceView::Entry{reinterpret_cast<unsigned char*>(local.bytes.data()), local.bytes.size(),
                           reinterpret_cast<unsigned char*>(entry.mapping.bytes.data()),
                           entry.mapping.bytes.size()};
}

Task<Result<DeviceList>> build_list(const Worker& worker, Device device,
                                    std::vector<Reached> entries) {
  FERRY_CO_TRY(Buffer memory, Buffer::allocate(entries.size() * sizeof(DeviceView::Entry), device));
  const gpu::Place user = gpu::place_of(Access::state(memory));
  std::vector<DeviceView::Entry> rows;
  for (Reached& entry : entries) {
    const auto row = map_for_kernels(entry, user);
    if (!row) co_return row.error().within(fmt::format("entry {} of the device list", rows.size()));
    rows.push_back(*row);
  }
  auto copying = worker.copy(Bytes::copy_of(std::as_bytes(std::span(rows))), std::move(memory));
  auto table = co_await copying;
  if (!table) co_return table.error();
  const auto bytes = Access::state(*table).bytes;
  auto keep = gpu::keep_until([last = std::move(*table), held = std::move(entries)] {});
  co_return Access::make<DeviceList>(Access::make<Buffer>(
      gpu::GpuStorage::make(std::make_unique<gpu::Block>(user, std::move(keep)), bytes)));
}

}  // namespace

Future<DeviceList> DeviceList::create(Device device, std::span<const DeviceEntry> entries) {
  const auto refuse = [](const Error& error) {
    return ready_future<DeviceList>(ownerless_executor(), error);
  };
  if (entries.empty())
    return refuse({Errc::invalid_argument, "a device list needs at least one entry"});
  if (device == Device())
    return refuse({Errc::invalid_argument, "a device list is for a GPU, not the CPU"});
  // Here, so that the worker need not create it.
  if (const auto context = gpu::driver().primary_context(device.index()); !context)
    return refuse(context.error());
  std::vector<Reached> held;
  for (const DeviceEntry& entry : entries) {
    if (entry.remote == nullptr ||
        entry.remote->endpoint().worker() != entries.front().remote->endpoint().worker())
      return refuse(
          make_error(Errc::invalid_argument,
                     "entry {} of the device list has no remote region, or one of another worker",
                     held.size()));
    held.push_back({Access::state(*entry.remote),
                    entry.local != nullptr
                        ? live(Access::state(*entry.local), "Region").shared_from_this()
                        : nullptr,
                    entry.sole_signaller,
                    {}});
  }
  const Worker worker = entries.front().remote->endpoint().worker();
  return worker.spawn(build_list, worker.clone(), device, std::move(held));
}

}  // namespace ferry
