// The link's `OneSided` half: keys, registrations, reads, writes and atomics.

#include <algorithm>

#include "transports/verbs/link.hpp"

namespace ferry::detail::verbs {
namespace {

/// With few of these under way at a time, a frame waits behind 2 MiB at most.
constexpr std::size_t largest_transfer = std::size_t{512} << 10;

/// It lets PCIe reorder the adapter's writes, which some hosts need for full speed. A completion
/// still follows the data. A signal might not, so regions do without.
constexpr unsigned relaxed = IBV_ACCESS_RELAXED_ORDERING;

/// For a device without memory windows.
struct RegisteredKey final : PeerKey {
  explicit RegisteredKey(std::shared_ptr<MemoryRegion> its_region) noexcept
      : region(std::move(its_region)) {
    key = region->remote_key();
  }
  bool withdraw() noexcept override {
    region.reset();
    return true;
  }

  std::shared_ptr<MemoryRegion> region;
};

}  // namespace

Result<std::unique_ptr<PeerKey>> PairLink::open_target(const Slice& memory) {
  return open_to_peer(memory.bytes, memory, IBV_ACCESS_REMOTE_WRITE, nullptr);
}

Result<std::unique_ptr<PeerKey>> PairLink::open_region(std::span<std::byte> memory,
                                                       const Slice& region, Rights rights,
                                                       const Nonce& secret) {
  unsigned access = 0;
  if (rights != Rights::write) access |= IBV_ACCESS_REMOTE_READ;
  if (rights != Rights::read) access |= IBV_ACCESS_REMOTE_WRITE;
  // An atomic reads its word too.
  if (rights == Rights::read_write && adapter_->domain->limits.atomic_cap != IBV_ATOMIC_NONE)
    access |= IBV_ACCESS_REMOTE_ATOMIC;
  return open_to_peer(memory, region, access, &secret);
}

Result<std::unique_ptr<PeerKey>> PairLink::open_to_peer(std::span<std::byte> memory,
                                                        const Slice& whole, unsigned remote_access,
                                                        const Nonce* secret) {
  if (failure_) return *failure_;
  RegistrationCache& cache = *adapter_->registrations;
  // Always writable here, for the reason in `pin`.
  const unsigned local = IBV_ACCESS_LOCAL_WRITE | (secret == nullptr ? relaxed : 0);
  if (windows_->can_open(memory.size())) {
    FERRY_TRY(auto region,
              cache.find(memory, whole, local | IBV_ACCESS_MW_BIND, work_.registrations));
    if (auto key = windows_->open(std::move(region), {whole.storage, memory}, remote_access)) {
      ++work_.windows_bound;
      return key;
    }
  }
  FERRY_TRY(auto region, cache.exact({whole.storage, memory}, local | remote_access, secret,
                                     work_.registrations));
  return std::unique_ptr<PeerKey>(std::make_unique<RegisteredKey>(std::move(region)));
}

// False while some wait for room. No frame may pass them, since it could carry a window's key.
bool PairLink::issue_window_requests() noexcept {
  if (!windows_->has_due()) return true;
  if (failure_) return false;
  seal();
  const bool all = windows_->issue();
  issued_ = sends_->added();
  return all;
}

Result<std::shared_ptr<MemoryRegistration>> PairLink::pin(const Slice& memory, bool written) {
  // Only for reading, Linux would pin the empty pages that reserve a GPU's addresses on the host.
  // Memory that Ferry has allocated is writable, and may be a target next time.
  const bool is_own = memory.storage && !memory.storage->backing().extent.empty();
  unsigned access = relaxed;
  if (written || is_own || memory.via_gpu()) {
    access |=
        IBV_ACCESS_LOCAL_WRITE | (adapter_->domain->has_windows ? unsigned{IBV_ACCESS_MW_BIND} : 0);
  }
  FERRY_TRY(std::shared_ptr<MemoryRegistration> region,
            adapter_->registrations->find(memory.bytes, memory, access, work_.registrations));
  return region;
}

bool PairLink::can_issue() noexcept {
  if (!progress_.send || failure_) return refuse();
  seal();
  return sends_->has_room() || refuse();
}

void PairLink::on_issued() noexcept {
  issued_ = sends_->added();
  sends_->want_completion();
  flush_soon();
}

std::size_t PairLink::transfer(ibv_wr_opcode opcode, const MemoryRegistration* pinned,
                               std::span<std::byte> local, RemoteKey remote) noexcept {
  const std::size_t most =
      pinned != nullptr ? std::min<std::size_t>(largest_transfer, pair_.terms.largest_message)
                        : largest_body;
  const auto part = local.first(std::min(local.size(), most));
  const bool large = part.size() >= largest_transfer / 2;
  if (!can_issue() || (large && sends_->completed() < last_large_.front() && !refuse())) return 0;
  const bool reads = opcode == IBV_WR_RDMA_READ;
  if (pinned == nullptr && !reads) copy_bytes(sends_->room().data(), part);
  ibv_send_wr& request =
      pinned != nullptr
          ? sends_->add(opcode, part, static_cast<const MemoryRegion*>(pinned)->local_key())
          : sends_->add_from_ring(opcode, part.size(), reads ? part.data() : nullptr);
  request.wr.rdma = {remote.address, remote.key};
  (pinned != nullptr ? work_.bytes_direct : work_.bytes_copied) += part.size();
  if (reads) last_read_ = sends_->added();
  if (large) {
    std::shift_left(last_large_.begin(), last_large_.end(), 1);
    last_large_.back() = sends_->added();
    sends_->signal_last();
  }
  on_issued();
  return part.size();
}

std::size_t PairLink::write(const MemoryRegistration* pinned, Part local,
                            RemoteKey remote) noexcept {
  return transfer(IBV_WR_RDMA_WRITE, pinned, {const_cast<std::byte*>(local.data()), local.size()},
                  remote);
}

std::size_t PairLink::read(const MemoryRegistration* pinned, std::span<std::byte> local,
                           RemoteKey remote) noexcept {
  return transfer(IBV_WR_RDMA_READ, pinned, local, remote);
}

// A signal must not overtake the reads before it. The adapter's fence would see to that, but
// Soft-RoCE never sends a fenced request again once it is lost.
bool PairLink::update(RemoteKey remote, std::uint64_t operand, const std::uint64_t* expected,
                      std::uint64_t* before) noexcept {
  if (!can_issue() || (sends_->completed() < last_read_ && !refuse())) return false;
  ibv_send_wr& request = sends_->add_from_ring(
      expected != nullptr ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD, sizeof operand,
      reinterpret_cast<std::byte*>(before));
  request.wr.atomic = {remote.address, expected != nullptr ? *expected : operand,
                       expected != nullptr ? operand : 0, remote.key};
  on_issued();
  return true;
}

}  // namespace ferry::detail::verbs
