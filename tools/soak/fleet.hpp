#pragma once

#include <memory>

#include "tools/process/process.hpp"
#include "tools/process/reserved_port.hpp"
#include "tools/soak/audit.hpp"
#include "tools/soak/relay.hpp"

namespace ferry::soak {

/// Four nodes, each a process that the others reach both directly and through a relay.
class Fleet {
 public:
  Fleet();

  /// Kills and freezes nodes, and loses sockets, at random.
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

  int file_;
  Ledger* ledger_ = nullptr;
  std::array<Member, 4> nodes_;
  std::uint32_t lives_ = 0;
  Incidents incidents_;
};

}  // namespace ferry::soak
