#include "actors/endpoint/requests.hpp"

#include "actors/caf/responses.hpp"
#include "actors/endpoint/state.hpp"

namespace ferry::detail {
namespace {

/// `Limit` is a `caf::timespan`, or nothing.
template <class... Limit>
caf::message_handler stream_reads(caf::event_based_actor& self, EndpointState& endpoint) {
  const auto stream = [&endpoint] { return endpoint.handle().stream(); };
  return {
      [&self, stream](stream_read_atom, Limit... limit) {
        respond(self, within(stream().read_some(), limit...));
      },
      [&self, stream](stream_read_atom, const BufferCell& cell, Limit... limit) {
        respond_with_buffer(self, cell, [&](Buffer buffer) {
          return within(stream().read_some(std::move(buffer)), limit...);
        });
      },
      [&self, stream](stream_read_exact_atom, const BufferCell& cell, Limit... limit) {
        respond_with_buffer(self, cell, [&](Buffer buffer) {
          return within(stream().read_exact(std::move(buffer)), limit...);
        });
      },
  };
}

}  // namespace

caf::message_handler stream_requests(caf::event_based_actor& self, EndpointState& endpoint) {
  const auto stream = [&endpoint] { return endpoint.handle().stream(); };
  const caf::message_handler writes{
      [&self, stream](stream_write_atom, const Bytes& data) {
        respond(self, stream().write(data));
      },
      [&self, stream](stream_write_atom, const BufferCell& cell) {
        respond_with_buffer(self, cell,
                            [&](Buffer data) { return stream().write(std::move(data)); });
      },
      [&self, stream](stream_finish_atom) { respond(self, stream().finish()); },
  };
  return writes.or_else(stream_reads(self, endpoint))
      .or_else(stream_reads<caf::timespan>(self, endpoint));
}

}  // namespace ferry::detail
