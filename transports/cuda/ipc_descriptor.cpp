#include "transports/cuda/ipc_descriptor.hpp"

#include <cstring>
#include <map>

namespace ferry::detail::gpu {
namespace {

/// Zeros without randomness, which match nothing.
const Nonce& process_secret() {
  static const Nonce secret = [] {
    const auto random = make_nonce();
    return random ? *random : Nonce{};
  }();
  return secret;
}

/// A peer never names an address of this process: only a secret that this table knows.
struct Tokens {
  static Tokens& instance() {
    static auto* const tokens = new Tokens;
    return *tokens;
  }

  std::mutex mutex;
  std::map<Nonce, Slice> memory;
};

}  // namespace

Capabilities Capabilities::of_this_process(bool opens_handles) {
  return {process_secret(), opens_handles ? 1U : 0U};
}

bool Capabilities::is_this_process() const {
  return process == process_secret() && process != Nonce{};
}

std::string_view IpcDescriptor::obstacle() const noexcept {
  switch (kind) {
    case Kind::host_memory: return "one side's memory is not on a GPU";
    case Kind::other_link: return "the link is not shared memory";
    case Kind::switched_off: return "cuda_ipc is off on one side";
    default: return "the memory has no IPC handle, as with managed, stream-ordered and VMM memory";
  }
}

Result<std::unique_ptr<Token>> Token::issue(const Slice& memory, IpcDescriptor& loan) {
  FERRY_TRY(const Nonce secret, make_nonce());
  loan.kind = IpcDescriptor::Kind::token;
  std::memcpy(loan.handle.data(), secret.data(), sizeof secret);
  const std::lock_guard lock(Tokens::instance().mutex);
  Tokens::instance().memory.emplace(secret, memory);
  return std::make_unique<Token>(secret);
}

Result<Slice> Token::redeem(const IpcDescriptor& loan) {
  Nonce secret{};
  std::memcpy(secret.data(), loan.handle.data(), sizeof secret);
  Tokens& tokens = Tokens::instance();
  const std::lock_guard lock(tokens.mutex);
  const auto found = tokens.memory.find(secret);
  if (found == tokens.memory.end())
    return Error(Errc::closed, "the peer no longer lends that memory");
  return found->second;
}

Token::~Token() {
  std::unique_lock lock(Tokens::instance().mutex);
  const auto last = Tokens::instance().memory.extract(secret_);
  lock.unlock();
}

}  // namespace ferry::detail::gpu
