#include "actors/worker/regions/key_users.hpp"

#include <algorithm>

namespace ferry::detail {
namespace {

/// A peer whose connection is lost cannot report that it has stopped using the memory, so its
/// presence is polled, at growing intervals.
constexpr Nanoseconds first_presence_pause = std::chrono::milliseconds(1);
constexpr Nanoseconds longest_presence_pause = std::chrono::milliseconds(100);

}  // namespace

void Revocation::end(const Result<void>& outcome) noexcept {
  List<Stoppable>::remove(*this);
  finish(outcome);
}

void Revocation::fail(const Error& cause) noexcept {
  end(cause.within(
      "the key's range is unsafe, because a peer can still access it; revoke the key again to "
      "learn when it is safe"));
}

KeyUsers::~KeyUsers() {
  for (auto& [key, state] : keys_) {
    while (Revocation* revocation = state.revocations.front()) revocation->end({});
  }
}

std::vector<Nonce> KeyUsers::keys() const {
  std::vector<Nonce> known;
  known.reserve(keys_.size());
  for (const auto& [key, state] : keys_) known.push_back(key);
  return known;
}

void KeyUsers::on_peer_lost(const Nonce& key, std::shared_ptr<PeerPresence> peer) {
  if (lost_peers_[std::move(peer)].insert(key).second) ++keys_[key].users;
  pause_ = first_presence_pause;
  loop_.start(*this, Clock::now());
}

void KeyUsers::await_unused(const Nonce& key, Revocation& revocation) {
  Key& state = keys_[key];
  state.revocations.push_back(revocation);
  loop_.host_wait(revocation);
  // Add a temporary user, so that `release` below is the one place that ends revocations.
  ++state.users;
  forget_peers_that_left();
  release(key);
}

bool KeyUsers::has_lost_peers() noexcept {
  forget_peers_that_left();
  return !lost_peers_.empty();
}

// Removes one user. A key without users stays known until a revocation of it has succeeded.
void KeyUsers::release(const Nonce& key) noexcept {
  const auto found = keys_.find(key);
  Key& state = found->second;
  if (--state.users > 0 || state.revocations.empty()) return;
  while (Revocation* revocation = state.revocations.front()) revocation->end({});
  keys_.erase(found);
}

void KeyUsers::forget_peers_that_left() noexcept {
  std::erase_if(lost_peers_, [this](const auto& lost) {
    const auto& [peer, keys] = lost;
    if (!peer->has_left()) return false;
    for (const Nonce& key : keys) release(key);
    return true;
  });
}

void KeyUsers::expire() noexcept {
  if (!has_lost_peers()) return;
  loop_.start(*this, Clock::now() + pause_);
  pause_ = std::min(2 * pause_, longest_presence_pause);
}

}  // namespace ferry::detail
