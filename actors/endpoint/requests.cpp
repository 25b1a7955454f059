#include "actors/endpoint/requests.hpp"

#include "actors/endpoint/common_requests.hpp"
#include "actors/endpoint/state.hpp"

namespace ferry::detail {

caf::message_handler message_requests(caf::event_based_actor& self, EndpointState& endpoint) {
  const auto handle = [&endpoint] { return endpoint.handle(); };
  const caf::message_handler own{
      [&self, handle](send_atom, Tag tag, const Bytes& data) {
        respond(self, handle().send(tag, data));
      },
      [&self, handle](send_atom, Tag tag, const BufferCell& cell) {
        respond_with_buffer(self, cell,
                            [&](Buffer data) { return handle().send(tag, std::move(data)); });
      },
      [&self, handle](send_sync_atom, Tag tag, const Bytes& data) {
        respond(self, handle().send_sync(tag, data));
      },
      [&self, handle](send_sync_atom, Tag tag, const BufferCell& cell) {
        respond_with_buffer(self, cell,
                            [&](Buffer data) { return handle().send_sync(tag, std::move(data)); });
      },
      [&self, handle](send_atom, Tag tag, const std::vector<Bytes>& frames) {
        respond(self, handle().send_frames(tag, frames));
      },
      [&self, handle](send_atom, Tag name, const Cell<Tensor>& cell) {
        respond_with_buffer(self, cell, [&](Tensor tensor) {
          return handle().send_tensor(name, std::move(tensor));
        });
      },
      [&self, handle](am_send_atom, Tag id, const Bytes& data, const Bytes& header) {
        respond(self, handle().am_send(id, data, header.bytes()));
      },
      [&self, handle](call_atom, Tag id, const Bytes& request) {
        respond(self, handle().call(id, request));
      },
      [&self, handle](writable_atom) { respond(self, handle().writable()); },
      [&self, handle](close_atom) { respond(self, handle().close()); },
      [&self, handle](close_atom, std::uint64_t receives, CountFrom start) {
        respond(self, handle().close_after_n_recv(receives, start));
      },
      [handle](abort_atom) { handle().abort(); },
  };
  return own.or_else(common_requests(self, handle));
}

}  // namespace ferry::detail
