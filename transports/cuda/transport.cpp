#include "transports/cuda/transport.hpp"

namespace ferry::detail::gpu {

// A failed GPU ends only the connections whose payloads it was copying. Their host traffic does not
// depend on it.
CudaTransport::CudaTransport(Loop& loop, const Settings& settings)
    : settings_(settings),
      copier_(loop,
              [this](const Error& cause) {
                has_faulted_ = true;
                fail({cause, false});
              }),
      quarantine_(loop) {}

std::shared_ptr<Peer> CudaTransport::add_peer(int socket, bool same_host, Wake wake) {
  auto peer = std::make_shared<Peer>(copier_, quarantine_, settings_, socket, same_host,
                                     std::move(wake), peers_added_++);
  std::erase_if(peers_, [](const auto& each) { return each.expired(); });
  peers_.push_back(peer);
  return peer;
}

void CudaTransport::stop(const Error& reason) noexcept {
  if (!std::exchange(has_faulted_, false))
    copier_.set_refusal(reason.within("the cuda transport is down"));
  for (const auto& each : peers_) {
    if (const auto peer = each.lock()) peer->drop_mappings();
  }
}

Result<void> CudaTransport::restart() {
  copier_.set_refusal(std::nullopt);
  return {};
}

void CudaTransport::describe(TransportStatus& status) const {
  if (copier_.copies_started() > 0) status.devices = driver().names();
  status.counters["copies_started"] = copier_.copies_started();
  status.counters["copies_pending"] = copier_.pending();
  status.counters["peers_in_quarantine"] = quarantine_.size();
  std::uint64_t& open_handles = status.counters["open_handles"];
  for (const auto& each : peers_) {
    if (const auto peer = each.lock()) open_handles += peer->traffic().open_handles;
  }
}

}  // namespace ferry::detail::gpu
