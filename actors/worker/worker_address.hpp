#pragma once

#include <string>
#include <vector>

#include "core/os/random.hpp"
#include "ferry/worker_address.hpp"
#include "protocol/handshake/handshake.hpp"

// The contents of a `WorkerAddress`. Its text is "ferry1-", followed by these fields and their
// checksum in hexadecimal.

namespace ferry::detail {

struct AddressFields {
  Nonce secret{};
  std::string socket;   ///< The address to dial.
  std::string machine;  ///< The name of the worker's host, for errors.
  /// The newest wire version that the worker speaks. Version 1 ends before this field.
  std::uint16_t wire_version = newest_wire_version;
  /// Further addresses of the same listener, for peers that `socket` does not lead there.
  std::vector<std::string> alternatives = {};
};

/// Leaves out the alternatives that would make the address too long for a greeting.
WorkerAddress encode(const AddressFields& fields);
AddressFields fields_of(const WorkerAddress& address);

}  // namespace ferry::detail
