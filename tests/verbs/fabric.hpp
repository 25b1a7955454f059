#pragma once

#include <algorithm>
#include <cstdlib>

#include "tests/support/pair.hpp"

namespace ferry::testing {

/// These two skip the test if they return false.
inline bool has_adapters() {
  if (!testing_verbs()) skip("it needs RDMA devices: ./dev test-verbs runs it");
  return testing_verbs();
}

/// Only the guest's own network is ever changed.
inline bool in_guest() {
  const bool inside = std::getenv("TEST_VERBS_GUEST") != nullptr;
  if (!inside) skip("it changes the fabric, and so needs the guest of ./dev test-verbs");
  return inside;
}

inline std::string output_of(const std::string& script) {
  const Outcome outcome = run({"sh", "-ec", script});
  if (outcome.status != 0) fail_test(script + ": " + outcome.output, __FILE__, __LINE__);
  return outcome.output;
}

/// For tests that lose packets. When Soft-RoCE sends a packet again, it also repeats the window
/// requests behind it. A second bind fails the queue pair, and a second invalidation faults the
/// kernel.
inline const Options::value_type without_windows{"verbs_memory_windows", "off"};

/// A change to the fabric that lasts as long as this object.
class Fault {
 public:
  Fault(const std::string& cause, std::string cure) : cure_(std::move(cure)) { output_of(cause); }
  Fault(const Fault&) = delete;
  Fault& operator=(const Fault&) = delete;
  ~Fault() { CHECK(run({"sh", "-ec", cure_}).status == 0); }

  /// On the packets that leave either device.
  static Fault netem(const std::string& effect) {
    return {"for end in roce0 roce1; do tc qdisc add dev $end root netem " + effect + "; done",
            "for end in roce0 roce1; do tc qdisc del dev $end root; done"};
  }

  /// Both ends of the pair lose their carrier.
  static Fault link_down() {
    const auto until = [](const std::string& count) {
      return "; until [ $(rdma link | grep -c 'state ACTIVE') = " + count +
             " ]; do sleep 0.1; done";
    };
    return {"ip link set roce1 down" + until("0"), "ip link set roce1 up" + until("2")};
  }

 private:
  std::string cure_;
};

inline RdmaWork work_of(const Endpoint& endpoint) { return ok(endpoint.describe()).rdma; }

inline std::string why_not_verbs(const Endpoint& endpoint) {
  const EndpointInfo info = ok(endpoint.describe());
  const auto verbs = std::ranges::find(info.passed_over, "verbs", &PassedOver::name);
  return verbs != info.passed_over.end() ? verbs->reason : "it was not passed over";
}

inline void check_echoes(const Endpoint& peer, std::size_t size, std::uint64_t count = 1) {
  for (std::uint64_t seed = 0; seed < count; ++seed) peer.send(1, pattern(size, seed)).detach();
  for (std::uint64_t seed = 0; seed < count; ++seed)
    REQUIRE(has_pattern(ok(peer.recv(1)), size, seed));
}

}  // namespace ferry::testing
