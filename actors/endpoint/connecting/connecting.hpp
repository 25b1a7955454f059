#pragma once

#include "actors/worker/state.hpp"
#include "core/os/address.hpp"

// The two sides of the handshake, as tasks on the worker. Their callers set the deadline.

namespace ferry::detail {

struct Destination {
  explicit Destination(std::string its_address) : address(std::move(its_address)) {}

  std::string address;
  Nonce address_secret{};  ///< From the worker address that is dialled; zeros for a listener.
  std::string greeting;
  std::string name;  ///< If not empty, it stands before the address in errors.
  OnOpening on_opening;
};

Task<Result<Endpoint>> dial(std::shared_ptr<WorkerState> worker, Destination destination);

/// Any thread. `dial`, within `connect_timeout`. `target` names the destination in errors.
Future<Endpoint> connect(WorkerState& worker, Destination destination, const std::string& target);

/// A dialler that has said hello, and waits to be accepted or rejected.
struct Applicant {
  std::shared_ptr<WorkerState> worker;
  SetupChannel channel;
  std::string peer_address;
  Hello own;
  Hello peer;
  OnOpening on_opening;
};

/// Gives no applicant for a connection that carries heartbeats, or that ends before its first byte,
/// as a port check does. One that does not know `address_secret` is turned away.
Task<Result<std::shared_ptr<Applicant>>> hear_applicant(std::shared_ptr<WorkerState> worker,
                                                        Fd socket, std::string peer_address,
                                                        Nonce address_secret);

Task<Result<Endpoint>> admit(std::shared_ptr<Applicant> applicant);

/// Any thread. The connection ends with the applicant.
void turn_away(Applicant& applicant, const Error& reason);

}  // namespace ferry::detail
