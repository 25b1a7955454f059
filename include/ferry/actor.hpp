#pragma once

#include <caf/all.hpp>
#include <functional>
#include <string>
#include <vector>

#include "ferry/cell.hpp"
#include "ferry/ferry.hpp"

// Ferry for CAF actors. docs/actors.md lists the messages that each of Ferry's actors takes.

namespace ferry {

using MessageCell = Cell<Message>;
using FilledCell = Cell<Filled>;

/// One child of a supervisor.
struct Child {
  std::string name;
  caf::actor actor;
};

/// The context's CAF system. Shutting the context down waits for the actors spawned in it.
caf::actor_system& system_of(const Context& context);

/// An actor handle keeps nothing open: only Ferry's own handles do. A listener has a new actor
/// after each restart.
caf::actor actor_of(const Context& context);
caf::actor actor_of(const Worker& worker);
caf::actor actor_of(const Listener& listener);
caf::actor actor_of(const Endpoint& endpoint);

/// For `future.via(in_actor(self)).then(...)`: the continuation runs as one of the handlers of
/// `self`. Call it from that actor, once for each future.
std::function<void(std::function<void()>)> in_actor(caf::scheduled_actor* self);

/// Has `actor` handle the active messages with this id, as `(am_atom, Cell<ActiveMessage>)`. One
/// counts against `handler_concurrency` until it is taken from its cell, and one that never is, is
/// logged. The worker keeps the actor alive until the handler is removed.
void on_am(const Worker& worker, Tag id, const caf::actor& actor);

/// These two keep the code and the sentence. An error of CAF's own becomes `timed_out` for a
/// request's timeout, `closed` for an orderly exit or a receiver that is down, and otherwise
/// `system`.
caf::error to_caf_error(const Error& error);
Error from_caf_error(const caf::error& error);

}  // namespace ferry

// Ferry's type ids are 60000 to 60255.
// NOLINTBEGIN(readability-identifier-naming): atoms are named as CAF names its own.
CAF_BEGIN_TYPE_ID_BLOCK(ferry, 60000)
CAF_ADD_ATOM(ferry, ferry, abort_atom, "f_abort")
CAF_ADD_ATOM(ferry, ferry, accept_atom, "f_accept")
CAF_ADD_ATOM(ferry, ferry, children_atom, "f_children")
CAF_ADD_ATOM(ferry, ferry, close_atom, "f_close")
CAF_ADD_ATOM(ferry, ferry, connect_atom, "f_connect")
CAF_ADD_ATOM(ferry, ferry, flush_atom, "f_flush")
CAF_ADD_ATOM(ferry, ferry, listen_atom, "f_listen")
CAF_ADD_ATOM(ferry, ferry, probe_atom, "f_probe")
CAF_ADD_ATOM(ferry, ferry, recv_atom, "f_recv")
CAF_ADD_ATOM(ferry, ferry, recv_exact_atom, "f_exact")
CAF_ADD_ATOM(ferry, ferry, recv_into_atom, "f_into")
CAF_ADD_ATOM(ferry, ferry, send_atom, "f_send")
CAF_ADD_ATOM(ferry, ferry, send_sync_atom, "f_sync")
CAF_ADD_ATOM(ferry, ferry, writable_atom, "f_writable")
CAF_ADD_ATOM(ferry, ferry, am_atom, "f_am")
CAF_ADD_ATOM(ferry, ferry, am_probe_atom, "f_am_probe")
CAF_ADD_ATOM(ferry, ferry, am_recv_atom, "f_am_recv")
CAF_ADD_ATOM(ferry, ferry, am_send_atom, "f_am_send")
CAF_ADD_ATOM(ferry, ferry, call_atom, "f_call")
CAF_ADD_ATOM(ferry, ferry, fence_atom, "f_fence")
CAF_ADD_ATOM(ferry, ferry, open_atom, "f_open")
CAF_ADD_ATOM(ferry, ferry, recv_frames_atom, "f_frames")
CAF_ADD_ATOM(ferry, ferry, recv_tensor_atom, "f_tensor")
CAF_END_TYPE_ID_BLOCK(ferry)
// NOLINTEND(readability-identifier-naming)

// These stay within one process.
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(ferry::Bytes)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(ferry::RegionKey)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(ferry::Tag)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(ferry::TagPattern)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(std::vector<ferry::Bytes>)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(std::vector<ferry::Child>)

template <class T>
struct caf::allowed_unsafe_message_type<ferry::Cell<T>> : std::true_type {};
