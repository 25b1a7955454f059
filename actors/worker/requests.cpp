#include "actors/worker/requests.hpp"

#include "actors/endpoint/common_requests.hpp"
#include "actors/worker/state.hpp"

namespace ferry::detail {

caf::message_handler worker_requests(caf::event_based_actor& self, WorkerState& worker) {
  const auto handle = [&worker] { return Access::make<Worker>(worker.shared_from_this()); };
  const caf::message_handler own{
      [&self, handle](connect_atom, const std::string& address) {
        respond(self, handle().connect(address));
      },
      [&self, handle](connect_atom, const std::string& address, const Bytes& greeting) {
        if (greeting.device() != Device()) return refuse(self, "a greeting must be in host memory");
        respond(self, handle().connect(address, greeting.bytes()));
      },
      [&self, handle](connect_atom, const Cell<WorkerAddress>& cell) {
        const auto address = cell.take();
        if (!address) return refuse(self, "the worker address's cell is empty");
        cell.put(*address);
        respond(self, handle().connect(*address));
      },
      [&self, handle](listen_atom, const std::string& address) {
        respond(self, handle().listen(address));
      },
      [&self, handle](worker_address_atom) { respond(self, handle().address()); },
      [&self, handle](copy_atom, const Bytes& source, const BufferCell& target) {
        respond_with_buffer(
            self, target, [&](Buffer buffer) { return handle().copy(source, std::move(buffer)); });
      },
      [&self, handle](enable_transport_atom, const std::string& name, Direction direction,
                      bool enabled) {
        respond(self, handle().set_transport_enabled(name, direction, enabled));
      },
  };
  return own.or_else(common_requests(self, handle));
}

}  // namespace ferry::detail
