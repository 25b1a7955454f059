#pragma once

#include "actors/endpoint/active/handler_lane.hpp"
#include "actors/worker/device_allocator.hpp"

namespace ferry::detail {

class WorkerState;

/// Fetches the payloads of one peer's active messages before their handlers run. The caller must
/// first check that the limits have room.
class Fetcher : Immovable {
 public:
  using Payload = HandlerLimits::Payload;

  /// `owner` is notified when a payload has arrived.
  Fetcher(Dispatcher& owner, EndpointState& endpoint, WorkerState& worker, HandlerLimits& limits,
          HandlerRunner& runner) noexcept;

  /// Whether payloads for this handler go to the application's allocator.
  [[nodiscard]] bool allocates_for(const HandlerTable::Entry& entry) const noexcept {
    return allocators_.for_host && entry.own_limit == 0;
  }
  [[nodiscard]] bool is_needed(const Arrival& arrival,
                               const HandlerTable::Entry& entry) const noexcept;

  /// Returns the handler of the lane's next queued message if that message should be fetched while
  /// earlier fetches are still under way, and otherwise null.
  [[nodiscard]] const HandlerTable::Entry* to_fetch_ahead(HandlerLane& lane) const noexcept;

  void start(HandlerLane& lane, Arrival& arrival, const HandlerTable::Entry& entry,
             const Payload& payload) noexcept;

  /// Runs the handler of a fetch that is ready. If `refusal` is given, fails the message's call
  /// with that error instead.
  void finish(HandlerLane& lane, std::list<Fetch>::iterator fetch,
              const Error* refusal = nullptr) noexcept;

  [[nodiscard]] ActiveProbe probe_of(Arrival& arrival) const;

  /// Like `finish`, but the handler does not get the message.
  void discard(HandlerLane& lane, std::list<Fetch>::iterator fetch) noexcept;

 private:
  Dispatcher& owner_;
  EndpointState& endpoint_;
  Mailbox& mailbox_;
  const DeviceAllocators& allocators_;
  HandlerLimits& limits_;
  HandlerRunner& runner_;
};

}  // namespace ferry::detail
