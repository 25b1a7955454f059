// The code on lists of ranges and on batches in docs/remote-memory.md, word for word.

#include <ferry/ferry.hpp>

namespace snippets {

ferry::Task<ferry::Result<ferry::RegionKey>> grant_blocks(const ferry::Region& pool,
                                                          std::size_t block) {
  const std::vector<ferry::ByteRange> blocks{{7 * block, block}, {2 * block, block}};
  auto key = co_await pool.grant(ferry::Rights::read, blocks);
  co_return key;
}

struct Layer {
  ferry::RemoteRegion remote;
  ferry::Region local;
};

ferry::Task<ferry::Result<void>> put_pages(std::span<const Layer> layers,
                                           std::span<const ferry::Transfer> pages,
                                           std::uint64_t ready) {
  std::vector<ferry::BatchEntry> entries;
  for (const Layer& layer : layers) entries.push_back({&layer.remote, &layer.local, pages});
  co_return co_await ferry::put_batch(entries, ferry::Signal{ready, 1});
}

}  // namespace snippets
