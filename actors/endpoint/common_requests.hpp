#pragma once

#include "actors/caf/responses.hpp"

// The typed messages that both an endpoint actor and a worker actor accept. A worker applies them
// to all of its peers.

namespace ferry::detail {

/// `handle()` gives an `Endpoint` or a `Worker`. `Limit` is a `caf::timespan`, or nothing.
template <class Pattern, class... Limit, class GetHandle>
caf::message_handler receives_by(caf::event_based_actor& self, GetHandle handle) {
  return {
      [&self, handle](recv_atom, Pattern pattern, Limit... limit) {
        respond(self, within(handle().recv(pattern), limit...));
      },
      [&self, handle](probe_atom, Pattern pattern, Limit... limit) {
        respond(self, within(handle().probe(pattern), limit...));
      },
      [&self, handle](recv_frames_atom, Pattern pattern, Limit... limit) {
        respond(self, within(handle().recv_frames(pattern), limit...));
      },
      [&self, handle](am_recv_atom, Pattern pattern, Limit... limit) {
        respond(self, within(handle().am_recv(pattern), limit...));
      },
      [&self, handle](am_probe_atom, Pattern pattern, Limit... limit) {
        respond(self, within(handle().am_probe(pattern), limit...));
      },
      [&self, handle](recv_into_atom, Pattern pattern, const BufferCell& cell, Limit... limit) {
        respond_with_buffer(self, cell, [&](Buffer buffer) {
          return within(handle().recv_into(pattern, std::move(buffer)), limit...);
        });
      },
      [&self, handle](recv_exact_atom, Pattern pattern, const BufferCell& cell, Limit... limit) {
        respond_with_buffer(self, cell, [&](Buffer buffer) {
          return within(handle().recv_exact(pattern, std::move(buffer)), limit...);
        });
      },
  };
}

template <class GetHandle>
caf::message_handler common_requests(caf::event_based_actor& self, GetHandle handle) {
  const caf::message_handler others{
      [&self, handle](recv_tensor_atom, Tag name) { respond(self, handle().recv_tensor(name)); },
      [&self, handle](recv_tensor_atom, Tag name, caf::timespan limit) {
        respond(self, handle().recv_tensor(name).timeout(limit));
      },
      // A discard runs until it is cancelled, so the request must carry a time limit.
      [&self, handle](discard_atom, Tag tag, caf::timespan limit) {
        respond(self, handle().discard(tag).timeout(limit), {}, IfRequesterExits::go_on);
      },
      [&self, handle](discard_atom, TagPattern pattern, caf::timespan limit) {
        respond(self, handle().discard(pattern).timeout(limit), {}, IfRequesterExits::go_on);
      },
      [&self, handle](describe_atom) { respond(self, handle().describe()); },
      [&self, handle](flush_atom) { respond(self, handle().flush()); },
      [&self, handle](fence_atom) { respond(self, handle().fence()); },
  };
  return others.or_else(receives_by<Tag>(self, handle))
      .or_else(receives_by<TagPattern>(self, handle))
      .or_else(receives_by<Tag, caf::timespan>(self, handle))
      .or_else(receives_by<TagPattern, caf::timespan>(self, handle));
}

}  // namespace ferry::detail
