#include "actors/endpoint/requests.hpp"

#include "actors/caf/responses.hpp"
#include "actors/endpoint/state.hpp"

namespace ferry::detail {
namespace {

using RemoteCell = Cell<RemoteRegion>;
using Ranges = std::vector<Transfer>;

/// Calls `use` with the remote region in a cell, or refuses the request if the region was opened on
/// another endpoint. The region stays in its cell for the next request.
struct WithRemote {
  template <class Use>
  void operator()(const RemoteCell& cell, Use use) const {
    const auto remote = cell.take();
    if (!remote) return refuse(self, "the remote region's cell is empty");
    cell.put(remote->clone());
    if (remote->endpoint().id() == endpoint.id()) return use(*remote);
    refuse(self, "the remote region was opened on another endpoint");
  }

  caf::event_based_actor& self;
  EndpointState& endpoint;
};

/// Answers with the outcome of the batch that `start` begins on the local region in `cell`. That
/// region stays in its cell too.
template <class Start>
void respond_to_batch(caf::event_based_actor& self, const Cell<Region>& cell, Start start) {
  auto local = cell.take();
  if (!local) return refuse(self, "the local region's cell is empty");
  Future<void> batch = start(*local);
  cell.put(std::move(*local));
  respond(self, std::move(batch));
}

/// `Extra` is a `Signal`, or nothing.
template <class... Extra>
caf::message_handler signalling_accesses(caf::event_based_actor& self, WithRemote with_remote) {
  return {
      [&self, with_remote](caf::put_atom, const RemoteCell& cell, std::uint64_t offset,
                           const Bytes& data, Extra... signal) {
        with_remote(cell, [&](const RemoteRegion& remote) {
          respond(self, remote.put(offset, data, signal...));
        });
      },
      [&self, with_remote](caf::put_atom, const RemoteCell& cell, std::uint64_t offset,
                           const BufferCell& data, Extra... signal) {
        with_remote(cell, [&](const RemoteRegion& remote) {
          respond_with_buffer(self, data, [&](Buffer buffer) {
            return remote.put(offset, std::move(buffer), signal...);
          });
        });
      },
      [&self, with_remote](caf::put_atom, const RemoteCell& cell, const Cell<Region>& source,
                           const Ranges& ranges, Extra... signal) {
        with_remote(cell, [&](const RemoteRegion& remote) {
          respond_to_batch(self, source, [&](const Region& local) {
            return remote.put_batch(local, ranges, signal...);
          });
        });
      },
      [&self, with_remote](caf::get_atom, const RemoteCell& cell, const Cell<Region>& target,
                           const Ranges& ranges, Extra... signal) {
        with_remote(cell, [&](const RemoteRegion& remote) {
          respond_to_batch(self, target, [&](const Region& local) {
            return remote.get_batch(local, ranges, signal...);
          });
        });
      },
  };
}

/// `Word` is the type of the operands, and so gives the width of the word in the region.
template <class Word>
caf::message_handler atomics(caf::event_based_actor& self, WithRemote with_remote) {
  return {
      [&self, with_remote](atomic_atom, const RemoteCell& cell, std::uint64_t offset, AtomicOp op,
                           Word operand) {
        with_remote(cell, [&](const RemoteRegion& remote) {
          respond(self, remote.atomic<Word>(offset, op, operand), {}, IfRequesterExits::go_on);
        });
      },
      [&self, with_remote](compare_swap_atom, const RemoteCell& cell, std::uint64_t offset,
                           Word expected, Word desired) {
        with_remote(cell, [&](const RemoteRegion& remote) {
          respond(self, remote.compare_swap<Word>(offset, expected, desired), {},
                  IfRequesterExits::go_on);
        });
      },
  };
}

}  // namespace

caf::message_handler remote_memory_requests(caf::event_based_actor& self, EndpointState& endpoint) {
  const WithRemote with_remote{self, endpoint};
  const caf::message_handler others{
      [&self, &endpoint](open_atom, const RegionKey& key) {
        respond(self, endpoint.handle().open(key));
      },
      [&self, with_remote](caf::get_atom, const RemoteCell& cell, std::uint64_t offset,
                           std::uint64_t size) {
        with_remote(cell,
                    [&](const RemoteRegion& remote) { respond(self, remote.get(offset, size)); });
      },
      [&self, with_remote](caf::get_atom, const RemoteCell& cell, std::uint64_t offset,
                           const BufferCell& target) {
        with_remote(cell, [&](const RemoteRegion& remote) {
          respond_with_buffer(self, target, [&](Buffer buffer) {
            return remote.get_into(offset, std::move(buffer));
          });
        });
      },
  };
  return others.or_else(signalling_accesses(self, with_remote))
      .or_else(signalling_accesses<Signal>(self, with_remote))
      .or_else(atomics<std::uint32_t>(self, with_remote))
      .or_else(atomics<std::uint64_t>(self, with_remote));
}

}  // namespace ferry::detail
