#pragma once

#include "core/os/random.hpp"
#include "ferry/worker_address.hpp"

// A worker address is "ferry1-", and then in hexadecimal its fields and a checksum of them.

namespace ferry::detail {

struct AddressFields {
  Nonce secret{};
  std::string socket;   ///< The address to dial.
  std::string machine;  ///< The name of the worker's host, for errors.
};

WorkerAddress encode(const AddressFields& fields);
AddressFields fields_of(const WorkerAddress& address);

}  // namespace ferry::detail
