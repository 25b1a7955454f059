// The code on lists of ranges in docs/remote-memory.md, word for word.

#include <ferry/ferry.hpp>

namespace snippets {

ferry::Task<ferry::Result<ferry::RegionKey>> grant_blocks(const ferry::Region& pool,
                                                          std::size_t block) {
  const std::vector<ferry::ByteRange> blocks{{7 * block, block}, {2 * block, block}};
  auto key = co_await pool.grant(ferry::Rights::read, blocks);
  co_return key;
}

}  // namespace snippets
