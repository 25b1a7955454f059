#include "transports/cuda/ipc_descriptor.hpp"

#include <cstring>
#include <map>

namespace ferry::detail::gpu {
namespace {

/// All zeros if the system has no randomness to give. No peer is then taken for this process.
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

Capabilities own_capabilities(bool opens_handles) {
  return {process_secret(), opens_handles ? 1U : 0U};
}

bool is_this_process(const Capabilities& peer) {
  return peer.process == process_secret() && peer.process != Nonce{};
}

Result<std::unique_ptr<Token>> Token::issue(const Slice& memory, IpcDescriptor& descriptor) {
  FERRY_TRY(const Nonce secret, make_nonce());
  descriptor.kind = IpcDescriptor::Kind::token;
  std::memcpy(descriptor.handle.data(), secret.data(), sizeof secret);
  const std::lock_guard lock(Tokens::instance().mutex);
  Tokens::instance().memory.emplace(secret, memory);
  return std::make_unique<Token>(secret);
}

Result<Slice> Token::redeem(const IpcDescriptor& descriptor) {
  Nonce secret{};
  std::memcpy(secret.data(), descriptor.handle.data(), sizeof secret);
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
