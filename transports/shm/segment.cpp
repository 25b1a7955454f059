#include "transports/shm/segment.hpp"

#include <bit>

#include "ferry/try.hpp"

namespace ferry::detail::shm {
namespace {

constexpr std::size_t control_blocks_size = 2 * sizeof(ControlBlock);

constexpr bool is_segment_size(std::size_t size) noexcept {
  const std::size_t rings = size - control_blocks_size;
  return std::has_single_bit(rings) && rings >= (64 << 10) && rings <= (32 << 20);
}

}  // namespace

Result<Fd> Segment::create(std::size_t ring_size) {
  return create_shared_file(control_blocks_size + 2 * ring_size);
}

Result<Segment> Segment::map(const Fd& file, bool dialler) {
  FERRY_TRY(Mapping mapping, Mapping::of(file));
  if (!is_segment_size(mapping.bytes().size())) {
    return Error(Errc::protocol_error, "shared memory of an unknown size arrived");
  }
  return Segment(std::move(mapping), dialler);
}

Half Segment::half(std::size_t index) const noexcept {
  const auto memory = mapping_->bytes();
  const std::size_t ring_size = (memory.size() - control_blocks_size) / 2;
  return {reinterpret_cast<ControlBlock*>(memory.data()) + index,
          memory.subspan(control_blocks_size + index * ring_size, ring_size)};
}

}  // namespace ferry::detail::shm
