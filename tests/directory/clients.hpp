#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "services/cluster/directory/directory.hpp"
#include "tests/support/testing.hpp"

namespace ferry::testing {

using detail::Directory;

/// Longer than any test.
inline constexpr auto long_lease = 10min;

/// A context with one worker.
struct Host {
  explicit Host(const Config& config = {})
      : context(ok(Context::create(config))), worker(ok(context.spawn_worker())) {}

  [[nodiscard]] Future<std::shared_ptr<Directory>> open(const std::string& address,
                                                        const EtcdOptions& etcd = {}) const {
    return Directory::open(worker, address, etcd);
  }

  Context context;
  Worker worker;
};

/// Makes a call again for as long as the directory cannot be reached.
template <class Call>
auto once_reachable(Call call) {
  while (true) {
    auto result = call().wait();
    if (result ||
        (result.error().code() != Errc::timed_out && result.error().code() != Errc::peer_lost))
      return result;
  }
}

/// What a watcher has been told.
class Mirror {
 public:
  struct View {
    std::map<std::string, Directory::Entry> entries;
    std::vector<Directory::Snapshot> snapshots;
    std::vector<std::string> changes;  ///< "key=value" or "-key".
  };

  explicit Mirror(Directory& directory) {
    const auto change = [shared = shared_](const auto& apply) {
      const std::lock_guard lock(shared->mutex);
      apply(shared->view);
      shared->changed.notify_all();
    };
    const auto on_snapshot = [change](const Directory::Snapshot& snapshot) {
      change([&](View& view) {
        view.snapshots.push_back(snapshot);
        view.entries.clear();
        for (const auto& entry : snapshot.entries) view.entries[entry.key] = entry;
      });
    };
    const auto on_put = [change](const Directory::Entry& entry) {
      change([&](View& view) {
        view.entries[entry.key] = entry;
        view.changes.push_back(entry.key + '=' + entry.value.substr(0, 20));
      });
    };
    const auto on_remove = [change](const std::string& key) {
      change([&](View& view) {
        view.entries.erase(key);
        view.changes.push_back('-' + key);
      });
    };
    directory.watch({on_snapshot, on_put, on_remove});
    await_snapshots(1);
  }

  template <class Condition>
  View await(Condition condition) {
    std::unique_lock lock(shared_->mutex);
    REQUIRE(shared_->changed.wait_for(lock, 60s, [&] { return condition(shared_->view); }));
    return shared_->view;
  }
  View await_snapshots(std::size_t count) {
    return await([&](const View& view) { return view.snapshots.size() >= count; });
  }
  View await_key(const std::string& key) {
    return await([&](const View& view) { return view.entries.contains(key); });
  }
  View await_removal(const std::string& key) {
    return await([&](const View& view) { return !view.entries.contains(key); });
  }

 private:
  struct Shared {
    std::mutex mutex;
    std::condition_variable changed;
    View view;
  };

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace ferry::testing
