#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "ferry/duration.hpp"
#include "protocol/handshake/handshake.hpp"

namespace ferry::detail {

class EndpointState;

/// What `testing::Cluster` has done to the traffic between one context and its peers. It is read
/// when a connection opens, beats or pauses, and never for a message. Calls work from any thread.
class InjectedFaults {
 public:
  struct Path {
    bool sends = true;  ///< Whether frames and beats leave for the peer.
    bool receives = true;
    Nanoseconds delay{};  ///< Of what is sent.
  };

  /// Called on the endpoint's loop, before its first frame.
  using OnConnection = std::function<void(EndpointState&)>;

  [[nodiscard]] Path path_to(const ContextId& peer) {
    const std::lock_guard lock(mutex_);
    const auto found = paths_.find(peer);
    return found == paths_.end() ? Path{} : found->second;
  }

  template <class Change>
  void change_path_to(const ContextId& peer, Change change) {
    const std::lock_guard lock(mutex_);
    change(paths_[peer]);
  }

  void set_on_connection(OnConnection callback) {
    const std::lock_guard lock(mutex_);
    on_connection_ = std::move(callback);
  }

  void on_connection(EndpointState& endpoint) {
    std::unique_lock lock(mutex_);
    const OnConnection callback = on_connection_;
    lock.unlock();
    if (callback) callback(endpoint);
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    paths_.clear();
    on_connection_ = nullptr;
  }

 private:
  std::mutex mutex_;
  std::map<ContextId, Path> paths_;
  OnConnection on_connection_;
};

}  // namespace ferry::detail
