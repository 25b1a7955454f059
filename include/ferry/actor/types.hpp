#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ferry/cell.hpp"
#include "ferry/detail/caf.hpp"
#include "ferry/ferry.hpp"

// The types and atoms that Ferry uses in CAF messages. docs/actors.md lists the messages that each
// of Ferry's actors accepts.

namespace ferry {

struct ChildSpec;

using MessageCell = Cell<Message>;
using FilledCell = Cell<Filled>;
using TensorCell = Cell<Tensor>;

/// One child of a supervisor. `actor` is null while the child waits to be started.
struct Child {
  std::string name;
  caf::actor actor;
};

/// Convert between Ferry's errors and CAF's. A Ferry error keeps its code and its message. An error
/// of CAF's own becomes `timed_out` for a request's timeout, `closed` for an orderly exit or a
/// receiver that is down, `peer_lost` for a node that cannot be reached, and otherwise `system`.
caf::error to_caf_error(const Error& error);
Error from_caf_error(const caf::error& error);

/// A `caf::typed_actor` from signatures as CAF 1 writes them, `caf::result<Answer>(Message...)`,
/// for every version of CAF.
template <class... Signatures>
using TypedActor = caf::typed_actor<typename detail::SignatureFor<Signatures>::Type...>;

/// The body of an `inspect` overload, for every version of CAF:
/// `template <class I> auto inspect(I& f, Point& p) { return ferry::inspect_fields(f, p.x, p.y); }`
template <class Inspector, class... Fields>
auto inspect_fields(Inspector& inspector, Fields&... fields) {
  return detail::inspect_each(inspector, fields...);
}

namespace detail {

struct Resume {
  std::function<void()> call;
};

// Payloads travel beside a message for another node, as numbered attachments. While the message is
// serialized, `attach` registers a payload and returns its number; while it is deserialized,
// `take_attached` finds the payload by that number. At any other time they return `no_attachment`
// and false.
inline constexpr std::uint32_t no_attachment = ~std::uint32_t{0};
std::uint32_t attach(const Bytes& bytes);
std::uint32_t attach(const BufferCell& cell);
std::uint32_t attach(const TensorCell& cell);
bool take_attached(std::uint32_t number, Bytes& bytes);
bool take_attached(std::uint32_t number, BufferCell& cell);
bool take_attached(std::uint32_t number, TensorCell& cell);

template <class Inspector, class Payload>
auto inspect_attachment(Inspector& inspector, Payload& payload) {
  std::uint32_t number = is_loading<Inspector> ? no_attachment : attach(payload);
  return inspect_checked(inspector, number, [&] {
    return is_loading<Inspector> ? take_attached(number, payload) : number != no_attachment;
  });
}

}  // namespace detail

// These payloads go to other nodes as attachments. The serializer writes only their number.
template <class Inspector>
auto inspect(Inspector& inspector, Bytes& bytes) {
  return detail::inspect_attachment(inspector, bytes);
}
template <class Inspector>
auto inspect(Inspector& inspector, BufferCell& cell) {
  return detail::inspect_attachment(inspector, cell);
}
template <class Inspector>
auto inspect(Inspector& inspector, TensorCell& cell) {
  return detail::inspect_attachment(inspector, cell);
}

#if CAF_MAJOR_VERSION > 0
template <class Inspector>
bool inspect(Inspector& inspector, Errc& code) {
  return inspector.apply([&code] { return static_cast<std::uint8_t>(code); },
                         [&code](std::uint8_t number) { code = Errc{number}; });
}
#endif

}  // namespace ferry

// These types cannot be serialized, so they stay within one process.
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(ferry::AtomicOp)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(ferry::CountFrom)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(ferry::Direction)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(ferry::RegionKey)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(ferry::Rights)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(ferry::Signal)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(std::vector<ferry::ByteRange>)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(std::vector<ferry::Transfer>)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(ferry::Tag)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(ferry::TagPattern)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(ferry::detail::Resume)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(std::vector<ferry::Child>)

template <class T>
struct caf::allowed_unsafe_message_type<ferry::Cell<T>>
    : std::bool_constant<!std::is_same_v<T, ferry::Buffer> && !std::is_same_v<T, ferry::Tensor>> {};

// Ferry's type ids are 60000 to 60255. They go on the wire, so new ones are added at the end.
// NOLINTBEGIN(readability-identifier-naming): atoms are named as CAF names its own.
CAF_BEGIN_TYPE_ID_BLOCK(ferry, 60000)
CAF_ADD_TYPE_ID(ferry, (ferry::Errc))
CAF_ADD_TYPE_ID(ferry, (ferry::Bytes))
CAF_ADD_TYPE_ID(ferry, (ferry::BufferCell))
CAF_ADD_TYPE_ID(ferry, (ferry::TensorCell))
CAF_ADD_TYPE_ID(ferry, (std::vector<ferry::Bytes>))
CAF_ADD_TYPE_ID(ferry, (ferry::RegionKey))
CAF_ADD_TYPE_ID(ferry, (ferry::Tag))
CAF_ADD_TYPE_ID(ferry, (ferry::TagPattern))
CAF_ADD_TYPE_ID(ferry, (std::vector<ferry::Child>))
CAF_ADD_TYPE_ID(ferry, (ferry::detail::Resume))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::ActiveMessage>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::ActiveProbe>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::ChildSpec>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::Endpoint>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::Filled>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::Frames>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::Listener>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::Message>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::Probe>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::RemoteRegion>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::From<ferry::Filled>>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::From<ferry::Frames>>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::From<ferry::Message>>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::From<ferry::Tensor>>))
CAF_ADD_ATOM(ferry, ferry, abort_atom, "f_abort")
CAF_ADD_ATOM(ferry, ferry, accept_atom, "f_accept")
CAF_ADD_ATOM(ferry, ferry, am_atom, "f_am")
CAF_ADD_ATOM(ferry, ferry, am_probe_atom, "f_am_probe")
CAF_ADD_ATOM(ferry, ferry, am_recv_atom, "f_am_recv")
CAF_ADD_ATOM(ferry, ferry, am_send_atom, "f_am_send")
CAF_ADD_ATOM(ferry, ferry, call_atom, "f_call")
CAF_ADD_ATOM(ferry, ferry, children_atom, "f_children")
CAF_ADD_ATOM(ferry, ferry, close_atom, "f_close")
CAF_ADD_ATOM(ferry, ferry, connect_atom, "f_connect")
CAF_ADD_ATOM(ferry, ferry, fence_atom, "f_fence")
CAF_ADD_ATOM(ferry, ferry, flush_atom, "f_flush")
CAF_ADD_ATOM(ferry, ferry, listen_atom, "f_listen")
CAF_ADD_ATOM(ferry, ferry, open_atom, "f_open")
CAF_ADD_ATOM(ferry, ferry, probe_atom, "f_probe")
CAF_ADD_ATOM(ferry, ferry, recv_atom, "f_recv")
CAF_ADD_ATOM(ferry, ferry, recv_exact_atom, "f_exact")
CAF_ADD_ATOM(ferry, ferry, recv_frames_atom, "f_frames")
CAF_ADD_ATOM(ferry, ferry, recv_into_atom, "f_into")
CAF_ADD_ATOM(ferry, ferry, recv_tensor_atom, "f_tensor")
CAF_ADD_ATOM(ferry, ferry, send_atom, "f_send")
CAF_ADD_ATOM(ferry, ferry, send_sync_atom, "f_sync")
CAF_ADD_ATOM(ferry, ferry, writable_atom, "f_writable")
CAF_ADD_ATOM(ferry, ferry, add_child_atom, "f_add")
CAF_ADD_ATOM(ferry, ferry, remove_child_atom, "f_remove")
CAF_ADD_ATOM(ferry, ferry, up_atom, "f_up")
CAF_ADD_ATOM(ferry, ferry, down_atom, "f_down")
CAF_ADD_TYPE_ID(ferry, (ferry::AtomicOp))
CAF_ADD_TYPE_ID(ferry, (ferry::Signal))
CAF_ADD_TYPE_ID(ferry, (std::vector<ferry::Transfer>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::Region>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::EndpointInfo>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::TransportStatus>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::WorkerInfo>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::Read>))
CAF_ADD_TYPE_ID(ferry, (ferry::CountFrom))
CAF_ADD_TYPE_ID(ferry, (ferry::Direction))
CAF_ADD_TYPE_ID(ferry, (ferry::Rights))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::RegionKey>))
CAF_ADD_TYPE_ID(ferry, (ferry::Cell<ferry::WorkerAddress>))
CAF_ADD_ATOM(ferry, ferry, copy_atom, "f_copy")
CAF_ADD_ATOM(ferry, ferry, enable_transport_atom, "f_enable")
CAF_ADD_ATOM(ferry, ferry, grant_atom, "f_grant")
CAF_ADD_ATOM(ferry, ferry, revoke_atom, "f_revoke")
CAF_ADD_ATOM(ferry, ferry, wait_until_atom, "f_until")
CAF_ADD_ATOM(ferry, ferry, worker_address_atom, "f_address")
CAF_ADD_ATOM(ferry, ferry, atomic_atom, "f_atomic")
CAF_ADD_ATOM(ferry, ferry, compare_swap_atom, "f_cswap")
CAF_ADD_ATOM(ferry, ferry, describe_atom, "f_describe")
CAF_ADD_ATOM(ferry, ferry, discard_atom, "f_discard")
CAF_ADD_ATOM(ferry, ferry, stream_finish_atom, "f_s_finish")
CAF_ADD_ATOM(ferry, ferry, stream_read_atom, "f_s_read")
CAF_ADD_ATOM(ferry, ferry, stream_read_exact_atom, "f_s_exact")
CAF_ADD_ATOM(ferry, ferry, stream_write_atom, "f_s_write")
CAF_ADD_TYPE_ID(ferry, (std::vector<ferry::ByteRange>))
CAF_END_TYPE_ID_BLOCK(ferry)
// NOLINTEND(readability-identifier-naming)

#if CAF_MAJOR_VERSION > 0
CAF_ERROR_CODE_ENUM(ferry::Errc)
#endif
