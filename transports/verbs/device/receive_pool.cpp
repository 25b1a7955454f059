#include "transports/verbs/device/receive_pool.hpp"

#include <numeric>

#include "core/diagnostics/error.hpp"

namespace ferry::detail::verbs {
namespace {

constexpr std::uint32_t shared_slots = 256;
constexpr std::uint32_t links_per_queue = 16;
constexpr std::uint32_t own_slots = 32;

}  // namespace

Result<std::shared_ptr<ReceivePool>> ReceivePool::create(std::shared_ptr<Domain> domain,
                                                         bool share) {
  share &=
      domain->limits.max_srq > 0 && std::cmp_greater_equal(domain->limits.max_srq_wr, shared_slots);
  auto pool = std::make_shared<ReceivePool>();
  pool->slots_ = share ? shared_slots : own_slots;
  pool->places_ = share ? links_per_queue : 1;
  pool->spare_ = pool->slots_ - pool->places_ * first_window;
  FERRY_TRY(pool->memory_, OwnMemory::allocate(*domain, pool->slots_ * slot_size));
  if (share) {
    ibv_srq_init_attr wanted{.srq_context = nullptr,
                             .attr = {.max_wr = shared_slots, .max_sge = 1, .srq_limit = 0}};
    pool->shared_queue_.reset(::ibv_create_srq(domain->protection.get(), &wanted));
    if (!pool->shared_queue_) return os_error("cannot create a shared receive queue");
  }
  pool->domain_ = std::move(domain);
  return pool;
}

int ReceivePool::stock(ibv_qp& pair) noexcept {
  if (std::exchange(stocked_, true)) return 0;
  std::vector<std::uint32_t> all(slots_);
  std::iota(all.begin(), all.end(), 0);
  return post(&pair, all);
}

int ReceivePool::post(ibv_qp* pair, std::span<const std::uint32_t> slots) noexcept {
  constexpr std::size_t batch = 32;
  std::array<ibv_sge, batch> places;
  std::array<ibv_recv_wr, batch> requests;
  while (!slots.empty()) {
    const std::size_t count = std::min(slots.size(), batch);
    for (std::size_t index = 0; index < count; ++index) {
      places[index] = {std::bit_cast<std::uintptr_t>(slot(slots[index]).data()), slot_size,
                       memory_.region->local_key()};
      requests[index] = {std::uint64_t{slots[index]} << 1,
                         index + 1 < count ? &requests[index + 1] : nullptr, &places[index], 1};
    }
    ibv_recv_wr* refused = nullptr;
    if (const int failure = shared_queue_
                                ? ibv_post_srq_recv(shared_queue_.get(), requests.data(), &refused)
                                : ibv_post_recv(pair, requests.data(), &refused))
      return failure;
    slots = slots.subspan(count);
  }
  return 0;
}

}  // namespace ferry::detail::verbs
