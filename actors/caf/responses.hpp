#pragma once

#include "actors/caf/compat.hpp"
#include "ferry/when.hpp"

// Helpers that answer a CAF request with the outcome of one of Ferry's futures.

namespace ferry::detail {

/// Answers the current message with `invalid_argument`.
inline void refuse(caf::event_based_actor& self, const char* reason) {
  self.make_response_promise().deliver(to_caf_error({Errc::invalid_argument, reason}));
}

enum class IfRequesterExits : std::uint8_t { cancel, go_on };

/// Answers the current message with the outcome of `future`. An integer is sent as it is, and any
/// other value in a cell. The value stays in its future until the requester takes it from the cell,
/// so a received message that nobody takes returns to the mailbox. If a failure hands back a
/// buffer, the buffer is put in `origin`.
template <class T, class E, class Held = Buffer>
void respond(caf::event_based_actor& self, Future<T, E> future, const Cell<Held>& origin = {},
             IfRequesterExits on_exit = std::is_void_v<T> ? IfRequesterExits::go_on
                                                          : IfRequesterExits::cancel) {
  // A receive that outlived its requester would take the next message,
  // and return it to the mailbox only later, out of order.
  std::unique_ptr<ExitWatch> requester;
  if (on_exit == IfRequesterExits::cancel) {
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
    } else if constexpr (std::is_integral_v<T>) {
      promise.deliver(*finished.wait());
    } else {
      auto give = [held = std::move(finished)]() mutable { return *held.wait(); };
      promise.deliver(Access::make<Cell<T>>(std::in_place, std::move(give)));
    }
  };
  when_done(std::move(future), std::move(reply)).detach();
}

/// Like `respond`, for a call that consumes a buffer or a tensor: `start` is given the contents of
/// `cell` and returns the future.
template <class Held, class Start>
void respond_with_buffer(caf::event_based_actor& self, const Cell<Held>& cell, Start start) {
  if (auto buffer = cell.take()) return respond(self, start(std::move(*buffer)), cell);
  refuse(self, "the cell is empty");
}

/// Gives `future` the time limit that came with its request, if one did.
template <class F>
F within(F future) {
  return future;
}

template <class F>
F within(F future, caf::timespan limit) {
  return std::move(future).timeout(limit);
}

}  // namespace ferry::detail
