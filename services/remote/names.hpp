#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "actors/caf/compat.hpp"

namespace ferry::detail {

/// The error for a name that cannot be published or asked for, if it is one.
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

  /// Nothing if the name's actor has exited.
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
