#pragma once

#include <memory>

#include "tools/process/process.hpp"
#include "tools/process/reserved_port.hpp"
#include "tools/soak/audit.hpp"
#include "tools/soak/relay.hpp"

namespace ferry::soak {

/// Four nodes, each a process that the others reach both directly and through a relay. A fifth
/// process is the directory of their cluster.
class Fleet {
 public:
  Fleet();

  /// Kills and freezes nodes, loses sockets and restarts the directory, at random.
  void disturb_for(std::chrono::nanoseconds length);

  /// Lets the nodes end what they have begun, and audits the books. True if all is well.
  [[nodiscard]] bool finish();

 private:
  struct Member {
    tools::ReservedPort port;
    Relay relay{port.number()};
    std::unique_ptr<tools::Process> process;
    std::uint32_t life = 0;
  };

  void start(Member& node);
  void start_directory();
  void kill_directory();

  int file_;
  Ledger* ledger_ = nullptr;
  tools::ReservedPort directory_port_;
  std::unique_ptr<tools::Process> directory_;
  std::array<Member, node_count> nodes_;
  std::uint32_t lives_ = 0;
  Incidents incidents_;
};

}  // namespace ferry::soak
