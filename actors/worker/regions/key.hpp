#pragma once

#include "core/os/random.hpp"
#include "ferry/memory_types.hpp"

// Encodes and decodes a `RegionKey`. Its bytes are "FRK", the version 1, the secret, and a checksum
// of those.

namespace ferry::detail {

RegionKey key_for(const Nonce& secret);
Result<Nonce> secret_of(const RegionKey& key);

}  // namespace ferry::detail
