#include "services/cluster/topics/topic_table.hpp"

#include "actors/context/runtime.hpp"

namespace ferry::detail {

TopicTable::TopicTable(ClusterState& cluster) : cluster_(cluster) {
  if (const auto runtime = cluster.worker().context().runtime_if_any())
    system_ = &runtime->system();
}

void TopicTable::start() {
  if (cluster_.has_ended()) return end(cluster_.ended_error());
  const auto self = shared_from_this();
  cluster_.on_end([self](const Error& why) { self->end(why); });
  cluster_.before_leave([self] { return self->prepare_to_leave(); });
  cluster_.mirror().observe(std::string(TopicKeys::prefix),
                            [self](const Record* before, const Record* now) {
                              self->on_key_changed((now != nullptr ? now : before)->key);
                            });
}

Result<std::shared_ptr<TopicState>> TopicTable::open(std::string_view name) {
  std::call_once(started_, [this] {
    cluster_.loop().submit(
        [self = shared_from_this(), alive = cluster_.shared_from_this()] { self->start(); });
  });
  const std::shared_lock using_system(system_mutex_);
  if (ended_ || system_ == nullptr) return cluster_.ended_error();
  const std::lock_guard lock(mutex_);
  auto& topic = topics_[std::string(name)];
  if (!topic) topic = std::make_shared<TopicState>(shared_from_this(), *system_, std::string(name));
  ++topic->handles;
  return std::shared_ptr<TopicState>(topic.get(), [kept = topic](TopicState* /*same*/) {
    if (--kept->handles == 0) kept->waker->wake();
  });
}

bool TopicTable::remove_if_unused(const TopicState& topic) {
  const std::lock_guard lock(mutex_);
  return topic.handles == 0 && topics_.erase(topic.name) > 0;
}

// The flag is read first, so that a stream of publishers cannot keep `end` from the lock.
Result<std::uint64_t> TopicTable::measure(const caf::message& message) {
  if (ended_) return cluster_.ended_error();
  const std::shared_lock using_system(system_mutex_);
  if (system_ == nullptr) return cluster_.ended_error();
  return measure_event(*system_, message);
}

void TopicTable::on_key_changed(std::string_view key) {
  const std::lock_guard lock(mutex_);
  const auto found = topics_.find(TopicKeys::topic_of(key));
  if (found != topics_.end()) found->second->on_keys_changed();
}

bool TopicTable::prepare_to_leave() {
  const std::lock_guard lock(mutex_);
  bool are_ready = true;
  for (const auto& [name, topic] : topics_) are_ready = topic->prepare_to_leave() && are_ready;
  return are_ready;
}

void TopicTable::end(const Error& why) {
  ended_ = true;
  {
    const std::lock_guard lock(system_mutex_);
    system_ = nullptr;
  }
  std::unique_lock lock(mutex_);
  const auto topics = std::exchange(topics_, {});
  lock.unlock();
  for (const auto& [name, topic] : topics) topic->end(why);
}

}  // namespace ferry::detail
