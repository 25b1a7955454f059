#pragma once

#include "ferry/endpoint.hpp"
#include "tools/ferry/check/checks.hpp"

// The two ends of one check. They block.

namespace ferry::tools::checking {

/// The first message of `ferry check --listen`. Nothing is sent to a peer that has not sent it.
inline constexpr Tag welcome_tag = Tag("welcome").in(Channel("ferry.check"));

struct Measurement {
  double round_trip_us = 0;
  double mib_per_s = 0;
  std::string why_not_on_path = {};  ///< If the data was right, but went a slower way.
};

/// Any peer answers this.
Result<Measurement> time_round_trips(const Endpoint& peer);

Result<Measurement> drive_transfers(const Endpoint& peer, const Request& request);
/// Tells the client of a failure too, if it can.
void serve_transfers(const Endpoint& client);

}  // namespace ferry::tools::checking
