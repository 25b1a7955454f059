#pragma once

#include "actors/endpoint/connecting/dial_plan.hpp"
#include "actors/worker/state.hpp"

// The dialler's and the acceptor's side of the connection handshake, as tasks on the worker. The
// tasks have no timeout of their own; their callers set one.

namespace ferry::detail {

struct Destination {
  explicit Destination(std::string its_address) : address(std::move(its_address)) {}

  std::string address;
  std::vector<std::string> alternatives;  ///< Dialled too, if `address` fails or is slow.
  Nonce address_secret{};  ///< The secret of the worker address; zeros when dialling a listener.
  std::string greeting;
  std::string name;  ///< If not empty, errors show this name before the address.
  OnOpening on_opening;
};

Task<Result<Endpoint>> dial(std::shared_ptr<WorkerState> worker, Destination destination);

/// The part of `dial` that follows the socket's connection. It ignores the destination's addresses.
Task<Result<Endpoint>> handshake_as_dialler(WorkerState& worker, DialledSocket& dialled,
                                            const Destination& destination);

/// Any thread. Runs `dial` with `connect_timeout` as its limit. `target` names the destination in
/// errors.
Future<Endpoint> connect(WorkerState& worker, Destination destination, const std::string& target);

/// A connection whose dialler has sent its hello, and waits to be accepted or rejected.
struct IncomingConnection {
  std::shared_ptr<WorkerState> worker;
  SetupChannel channel;
  std::string peer_address;
  Hello own;
  Hello peer;
  OnOpening on_opening;
};

/// Runs the acceptor's handshake up to the point of accepting or rejecting. Returns null if there
/// is nothing to decide: the connection is a heartbeat line, it closed before its first byte as a
/// port check does, or it was rejected here, for example for not knowing `address_secret`.
Task<Result<std::shared_ptr<IncomingConnection>>> greet_incoming(
    std::shared_ptr<WorkerState> worker, Fd socket, std::string peer_address, Nonce address_secret);

Task<Result<Endpoint>> accept_incoming(std::shared_ptr<IncomingConnection> incoming);

/// Any thread. Sends `reason` to the dialler. The socket closes when `incoming` is destroyed.
void reject_incoming(IncomingConnection& incoming, const Error& reason);

}  // namespace ferry::detail
