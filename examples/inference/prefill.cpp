// The prefill process computes a prompt's KV blocks, and lets a decoder read them and no others.

#include <memory>

#include "methods.hpp"
#include "model.hpp"

namespace inference {
namespace {

constexpr std::size_t pool_blocks = 64;

/// Only the worker uses `free`, and a permit stands for each block in it.
struct Pool {
  ferry::Worker worker;
  ferry::Region memory;
  ferry::Semaphore permits;
  std::vector<ferry::ByteRange> free;
};

struct Blocks {
  ferry::Permit permit;
  std::vector<ferry::ByteRange> ranges;
  std::optional<ferry::RegionKey> key;
};

// A block is used again only when no decoder can be reading it.
ferry::Task<void> give_back(std::shared_ptr<Pool> pool, Blocks blocks) {
  while (blocks.key) {
    const auto revoked = co_await pool->memory.revoke(*blocks.key);
    if (revoked != ferry::Errc::timed_out) blocks.key.reset();
  }
  pool->free.insert(pool->free.end(), blocks.ranges.begin(), blocks.ranges.end());
}

/// A request's blocks, which go back to the pool however its handler ends.
struct Lease : Blocks {
  Lease(std::shared_ptr<Pool> its_pool, ferry::Permit its_permit) : pool(std::move(its_pool)) {
    const auto first = pool->free.end() - static_cast<std::ptrdiff_t>(its_permit.count());
    ranges.assign(first, pool->free.end());
    pool->free.erase(first, pool->free.end());
    permit = std::move(its_permit);
  }
  Lease(const Lease&) = delete;
  ~Lease() { pool->worker.spawn(give_back, pool, Blocks(std::move(*this))).detach(); }

  std::shared_ptr<Pool> pool;
};

ferry::Task<Status> lend_blocks(std::shared_ptr<Pool> pool, Prompt prompt,
                                ferry::Writer<ferry::RegionKey> out) {
  FERRY_CO_TRY(ferry::Permit permit, co_await pool->permits.acquire(prompt.words.size()));
  Lease lease(pool, std::move(permit));
  const auto compute = [&]() -> Status {
    for (std::size_t index = 0; index < prompt.words.size(); ++index)
      FERRY_TRY(
          pool->memory.write(lease.ranges[index].offset, model::block_for(prompt.words[index])));
    return {};
  };
  FERRY_CO_TRY(co_await ferry::spawn_blocking(pool->worker, compute));
  FERRY_CO_TRY(const ferry::RegionKey key,
               co_await pool->memory.grant(ferry::Rights::read, lease.ranges));
  lease.key = key;
  FERRY_CO_TRY(co_await out.write(key));
  // The decoder cancels the call when it has read the blocks. This ends it if that never happens.
  co_return co_await pool->worker.sleep(std::chrono::minutes(1));
}

}  // namespace

Status serve_prefill(const ferry::Worker& worker) {
  FERRY_TRY(ferry::Region memory, worker.allocate_region(pool_blocks * model::block_size));
  const auto pool = std::make_shared<Pool>(
      Pool{worker.clone(), std::move(memory), ferry::Semaphore(worker, pool_blocks), {}});
  for (std::size_t index = 0; index < pool_blocks; ++index)
    pool->free.push_back({index * model::block_size, model::block_size});

  worker.serve(prefill, [pool](Prompt prompt, ferry::Writer<ferry::RegionKey> out) {
    return lend_blocks(pool, std::move(prompt), std::move(out));
  });
  worker.serve(await_idle, [pool]() -> ferry::Task<Status> {
    FERRY_CO_TRY(co_await pool->permits.acquire(pool_blocks));
    co_return {};
  });
  return {};
}

}  // namespace inference
