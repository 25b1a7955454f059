#pragma once

#include "actors/endpoint/active/handler_lane.hpp"
#include "actors/worker/device_allocator.hpp"

namespace ferry::detail {

class WorkerState;

/// Fetches the payloads that one peer's handlers wait for. Its callers decide when there is room.
class Fetcher : Immovable {
 public:
  using Payload = HandlerLimits::Payload;

  /// `owner` is told when a payload has come.
  Fetcher(Dispatcher& owner, EndpointState& endpoint, WorkerState& worker, HandlerLimits& limits,
          HandlerRunner& runner) noexcept;

  /// Whether payloads for this handler go to the application's allocator.
  [[nodiscard]] bool allocates_for(const HandlerTable::Entry& entry) const noexcept {
    return allocators_.for_host && entry.own_limit == 0;
  }
  [[nodiscard]] bool is_needed(const Arrival& arrival,
                               const HandlerTable::Entry& entry) const noexcept;

  /// The handler of the first message in the lane's queue, if that is worth fetching while earlier
  /// ones are. Otherwise null.
  [[nodiscard]] const HandlerTable::Entry* to_fetch_ahead(HandlerLane& lane) const noexcept;

  void start(HandlerLane& lane, Arrival& arrival, const HandlerTable::Entry& entry,
             const Payload& payload) noexcept;

  /// Runs the handler of a fetch that is ready, or else fails its call with `refusal`.
  void finish(HandlerLane& lane, std::list<Fetch>::iterator fetch,
              const Error* refusal = nullptr) noexcept;

  [[nodiscard]] ActiveProbe probe_of(Arrival& arrival) const;

 private:
  Dispatcher& owner_;
  EndpointState& endpoint_;
  Mailbox& mailbox_;
  const DeviceAllocators& allocators_;
  HandlerLimits& limits_;
  HandlerRunner& runner_;
};

}  // namespace ferry::detail
