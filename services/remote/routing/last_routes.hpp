#pragma once

#include <unordered_map>
#include <vector>

#include "services/remote/route/import.hpp"

namespace ferry::detail {

/// For each sender, the import by which its last message to one proxy left. Senders that last used
/// the proxy's own direct route are left out. The proxy's lock guards this.
class LastRoutes {
 public:
  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }

  [[nodiscard]] std::shared_ptr<Import> find(const caf::strong_actor_ptr& sender) const {
    const auto found = empty() ? entries_.end() : entries_.find(sender.get());
    return found != entries_.end() ? found->second.import : nullptr;
  }

  void set(const caf::strong_actor_ptr& sender, const std::shared_ptr<Import>& import);
  void erase(const caf::strong_actor_ptr& sender) {
    if (!empty()) entries_.erase(sender.get());
  }
  void erase_by(const Route& route);
  void clear() noexcept { entries_.clear(); }

  /// Removes the senders that last used `route`. A null handle stands for messages with no sender,
  /// and for the senders that have gone.
  std::vector<caf::strong_actor_ptr> take_senders_by(const Route& route);

 private:
  struct Entry {
    caf::weak_actor_ptr sender;
    std::shared_ptr<Import> import;
  };

  void purge();

  std::unordered_map<const caf::actor_control_block*, Entry> entries_;
  std::size_t purge_at_ = 0;
};

}  // namespace ferry::detail
