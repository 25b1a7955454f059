#include "actors/endpoint/requests.hpp"

#include "actors/endpoint/state.hpp"
#include "actors/listener/state.hpp"
#include "ferry/actor.hpp"

namespace ferry::detail {
namespace {

/// Answers the current message with the outcome of `future`. A value stays in its future until the
/// requester takes it from the cell, so a message that nobody takes goes back to its place. A
/// buffer that a failure gives back returns to `origin`.
template <class T, class E, class Held = Buffer>
void answer(caf::event_based_actor& self, Future<T, E> future, const Cell<Held>& origin = {}) {
  // A receive that outlived its requester would hold the next message back, out of its order.
  std::unique_ptr<ExitWatch> requester;
  if constexpr (!std::is_void_v<T>) {
    requester = std::make_unique<ExitWatch>(
        self.current_sender(),
        [operation = Ref<OperationBase>(operation_of(future))](const caf::error&) {
          operation->request_cancel(Errc::cancelled);
        });
  }
  auto reply = [promise = self.make_response_promise(), origin,
                requester = std::move(requester)](Future<T, E>& finished) mutable {
    if (!operation_of(finished).outcome()) {
      auto error = finished.wait().error();
      if constexpr (requires { origin.put(std::move(error.buffer)); })
        origin.put(std::move(error.buffer));
      promise.deliver(to_caf_error(error));
    } else if constexpr (std::is_void_v<T>) {
      acknowledge(promise);
    } else {
      auto give = [held = std::move(finished)]() mutable { return *held.wait(); };
      promise.deliver(Access::make<Cell<T>>(std::in_place, std::move(give)));
    }
  };
  when_done(std::move(future), std::move(reply)).detach();
}

template <class Held, class Start>
void answer_with_buffer(caf::event_based_actor& self, const Cell<Held>& cell, Start start) {
  if (auto buffer = cell.take()) return answer(self, start(std::move(*buffer)), cell);
  self.make_response_promise().deliver(to_caf_error({Errc::invalid_argument, "the cell is empty"}));
}

template <class F>
F within(F future) {
  return future;
}

template <class F>
F within(F future, caf::timespan limit) {
  return std::move(future).timeout(limit);
}

/// `handle()` gives an `Endpoint` or a `Worker`. `Limit` is a `caf::timespan`, or nothing.
template <class Pattern, class... Limit, class GetHandle>
caf::message_handler receives_by(caf::event_based_actor& self, GetHandle handle) {
  return {
      [&self, handle](recv_atom, Pattern pattern, Limit... limit) {
        answer(self, within(handle().recv(pattern), limit...));
      },
      [&self, handle](probe_atom, Pattern pattern, Limit... limit) {
        answer(self, within(handle().probe(pattern), limit...));
      },
      [&self, handle](recv_frames_atom, Pattern pattern, Limit... limit) {
        answer(self, within(handle().recv_frames(pattern), limit...));
      },
      [&self, handle](am_recv_atom, Pattern pattern, Limit... limit) {
        answer(self, within(handle().am_recv(pattern), limit...));
      },
      [&self, handle](am_probe_atom, Pattern pattern, Limit... limit) {
        answer(self, within(handle().am_probe(pattern), limit...));
      },
      [&self, handle](recv_into_atom, Pattern pattern, const BufferCell& cell, Limit... limit) {
        answer_with_buffer(self, cell, [&](Buffer buffer) {
          return within(handle().recv_into(pattern, std::move(buffer)), limit...);
        });
      },
      [&self, handle](recv_exact_atom, Pattern pattern, const BufferCell& cell, Limit... limit) {
        answer_with_buffer(self, cell, [&](Buffer buffer) {
          return within(handle().recv_exact(pattern, std::move(buffer)), limit...);
        });
      },
  };
}

template <class GetHandle>
caf::message_handler common_requests(caf::event_based_actor& self, GetHandle handle) {
  const caf::message_handler others{
      [&self, handle](recv_tensor_atom, Tag name) { answer(self, handle().recv_tensor(name)); },
      [&self, handle](recv_tensor_atom, Tag name, caf::timespan limit) {
        answer(self, handle().recv_tensor(name).timeout(limit));
      },
      [&self, handle](flush_atom) { answer(self, handle().flush()); },
      [&self, handle](fence_atom) { answer(self, handle().fence()); },
  };
  return others.or_else(receives_by<Tag>(self, handle))
      .or_else(receives_by<TagPattern>(self, handle))
      .or_else(receives_by<Tag, caf::timespan>(self, handle))
      .or_else(receives_by<TagPattern, caf::timespan>(self, handle));
}

}  // namespace

caf::message_handler requests_for(caf::event_based_actor& self, WorkerState& worker) {
  const auto handle = [&worker] { return Access::make<Worker>(worker.shared_from_this()); };
  const caf::message_handler own{
      [&self, handle](connect_atom, const std::string& address) {
        answer(self, handle().connect(address));
      },
      [&self, handle](listen_atom, const std::string& address) {
        answer(self, handle().listen(address));
      },
  };
  return own.or_else(common_requests(self, handle));
}

caf::message_handler requests_for(caf::event_based_actor& self, ListenerState& listener) {
  return {
      [&](accept_atom) { answer(self, listener.handle().accept()); },
      [&](close_atom) { answer(self, listener.handle().close()); },
  };
}

caf::message_handler requests_for(caf::event_based_actor& self, EndpointState& endpoint) {
  const auto handle = [&endpoint] { return endpoint.handle(); };
  const caf::message_handler own{
      [&self, handle](send_atom, Tag tag, const Bytes& data) {
        answer(self, handle().send(tag, data));
      },
      [&self, handle](send_atom, Tag tag, const BufferCell& cell) {
        answer_with_buffer(self, cell,
                           [&](Buffer data) { return handle().send(tag, std::move(data)); });
      },
      [&self, handle](send_sync_atom, Tag tag, const Bytes& data) {
        answer(self, handle().send_sync(tag, data));
      },
      [&self, handle](send_sync_atom, Tag tag, const BufferCell& cell) {
        answer_with_buffer(self, cell,
                           [&](Buffer data) { return handle().send_sync(tag, std::move(data)); });
      },
      [&self, handle](send_atom, Tag tag, const std::vector<Bytes>& frames) {
        answer(self, handle().send_frames(tag, frames));
      },
      [&self, handle](send_atom, Tag name, const Cell<Tensor>& cell) {
        answer_with_buffer(self, cell, [&](Tensor tensor) {
          return handle().send_tensor(name, std::move(tensor));
        });
      },
      [&self, handle](am_send_atom, Tag id, const Bytes& data, const Bytes& header) {
        answer(self, handle().am_send(id, data, header.bytes()));
      },
      [&self, handle](call_atom, Tag id, const Bytes& request) {
        answer(self, handle().call(id, request));
      },
      [&self, handle](open_atom, const RegionKey& key) { answer(self, handle().open(key)); },
      [&self, handle](writable_atom) { answer(self, handle().writable()); },
      [&self, handle](close_atom) { answer(self, handle().close()); },
      [handle](abort_atom) { handle().abort(); },
  };
  return own.or_else(common_requests(self, handle));
}

}  // namespace ferry::detail
