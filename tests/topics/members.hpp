#pragma once

#include <algorithm>
#include <ferry/topic.hpp>
#include <thread>

#include "tests/support/nodes.hpp"
#include "tests/support/own_loopback.hpp"

// Members of a cluster that have the topic "news" open, and what the tests do with them.

namespace ferry::testing {

inline constexpr auto patience = 60s;

/// The lease is long, so that a member is never lost unless a test wants that.
inline ferry::Cluster join_as(const Worker& worker, const std::string& directory,
                              const std::string& name, Duration lease = 120s) {
  return ok(ferry::Cluster::join(worker, {.directory = directory, .name = name, .lease = lease}));
}

struct DirectoryHost : Node {
  explicit DirectoryHost(const Options& options = {})
      : Node(options),
        listener(ok(host_directory(worker, own_loopback()))),
        address(listener.address()) {}

  /// How many of a member's connections are not to this directory.
  [[nodiscard]] auto other_connections(const Worker& member) const {
    return std::ranges::count_if(ok(member.describe()).endpoints, [this](const EndpointInfo& each) {
      return each.peer_address != address;
    });
  }

  Listener listener;
  std::string address;
};

struct TopicMember : ActorNode {
  TopicMember(const std::string& directory, const std::string& name, const Options& options = {},
              bool knows_strangers = true)
      : ActorNode(options, knows_strangers),
        cluster(join_as(worker, directory, name)),
        topic(ok(Topic::open(cluster, "news"))) {}

  [[nodiscard]] Counters counters() const { return ok(worker.describe()).counters; }

  ferry::Cluster cluster;
  Topic topic;
};

/// A directory and two members, each in a context of its own.
struct TwoMembers {
  explicit TwoMembers(const Options& options = {})
      : directory(options),
        writer(directory.address, "writer", options),
        reader(directory.address, "reader", options) {}

  DirectoryHost directory;
  TopicMember writer;
  TopicMember reader;
};

template <class T>
T soon(Future<T> future, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  return ok(std::move(future).timeout(patience), file, line);
}

/// Publishes the numbers from `first` to before `end`, and does not wait.
inline std::vector<Future<void>> publish_range(const Topic& topic, int first, int end) {
  std::vector<Future<void>> futures;
  for (int number = first; number < end; ++number) futures.push_back(topic.publish(number));
  return futures;
}

inline void finish(std::vector<Future<void>> futures) {
  for (Future<void>& each : futures) soon(std::move(each));
}

inline void expect_range(const Subscription& subscription, int first, int end) {
  for (int number = first; number < end; ++number)
    REQUIRE(soon(subscription.next<int>()) == number);
}

/// For the counts, which have no future to wait for.
template <class Condition>
void await_condition(Condition condition, const char* file = __builtin_FILE(),
                     int line = __builtin_LINE()) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline)
      fail_test("the condition was not met in time", file, line);
    std::this_thread::sleep_for(1ms);
  }
}

}  // namespace ferry::testing
