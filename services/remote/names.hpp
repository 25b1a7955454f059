#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "actors/caf/compat.hpp"

// The registry of a node's published actors.

namespace ferry::detail {

/// Fails unless the name has 1 to 255 bytes.
Result<void> check_name(std::string_view name);

/// A node's published actors. Every call works from any thread.
class Names {
 public:
  struct Binding {
    caf::strong_actor_ptr actor;
    std::set<std::string> interface;
  };

  Result<void> publish(const std::string& name, const caf::strong_actor_ptr& actor,
                       std::set<std::string> interface);
  Result<void> unpublish(const std::string& name);

  /// Gives nothing if the name is not published, or its actor has exited.
  [[nodiscard]] std::optional<Binding> find(const std::string& name) const;

  /// Calls `on_published` once, on the thread of the next `publish`. A key has one callback.
  void subscribe(const void* key, std::function<void()> on_published);
  void unsubscribe(const void* key);

  void clear();

 private:
  mutable std::mutex mutex_;
  std::map<std::string, Binding> bindings_;
  std::size_t purge_at_ = 0;
  std::map<const void*, std::function<void()>> subscribers_;
};

}  // namespace ferry::detail
