#include "services/remote/names.hpp"

#include "actors/caf/actor_names.hpp"
#include "core/diagnostics/error.hpp"
#include "core/diagnostics/text.hpp"

namespace ferry::detail {

Result<void> check_name(std::string_view name) {
  if (!name.empty() && name.size() <= 255) return {};
  return make_error(Errc::invalid_argument, "a name has 1 to 255 bytes, and {} has {}",
                    in_quotes(name), name.size());
}

// Dropping an actor can run the application's code, so none is dropped under the lock.

Result<void> Names::publish(const std::string& name, const caf::strong_actor_ptr& actor,
                            std::set<std::string> interface) {
  FERRY_TRY(check_name(name));
  if (!actor)
    return make_error(Errc::invalid_argument, "cannot publish a null handle as {}",
                      in_quotes(name));
  std::map<std::string, Binding> exited;
  std::unique_lock lock(mutex_);
  if (const auto found = bindings_.find(name); found != bindings_.end()) {
    if (found->second.actor != actor && !has_exited(found->second.actor)) {
      return make_error(Errc::refused, "another actor is published as {}", in_quotes(name));
    }
    exited.insert(bindings_.extract(found));
  }
  if (bindings_.size() >= purge_at_) {
    for (auto next = bindings_.begin(); next != bindings_.end();) {
      if (const auto each = next++; has_exited(each->second.actor))
        exited.insert(bindings_.extract(each));
    }
    purge_at_ = 2 * bindings_.size();
  }
  bindings_.emplace(name, Binding{actor, std::move(interface)});
  const auto subscribers = std::exchange(subscribers_, {});
  lock.unlock();
  set_default_name(actor, name);
  for (const auto& [key, on_published] : subscribers) on_published();
  return {};
}

Result<void> Names::unpublish(const std::string& name) {
  std::unique_lock lock(mutex_);
  const auto binding = bindings_.extract(name);
  lock.unlock();
  if (binding && !has_exited(binding.mapped().actor)) return {};
  return make_error(Errc::not_found, "no actor is published as {}", in_quotes(name));
}

std::optional<Names::Binding> Names::find(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = bindings_.find(name);
  return found != bindings_.end() && !has_exited(found->second.actor) ? std::optional(found->second)
                                                                      : std::nullopt;
}

void Names::subscribe(const void* key, std::function<void()> on_published) {
  const std::lock_guard lock(mutex_);
  if (!subscribers_.contains(key)) subscribers_[key] = std::move(on_published);
}

void Names::unsubscribe(const void* key) {
  const std::lock_guard lock(mutex_);
  subscribers_.erase(key);
}

void Names::clear() {
  std::unique_lock lock(mutex_);
  const auto bindings = std::exchange(bindings_, {});
  lock.unlock();
}

}  // namespace ferry::detail
