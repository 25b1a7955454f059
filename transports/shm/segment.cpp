#include "transports/shm/segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <bit>

#include "ferry/try.hpp"

namespace ferry::detail::shm {
namespace {

constexpr std::size_t boards_size = 2 * sizeof(Board);
constexpr int size_seals = F_SEAL_SHRINK | F_SEAL_GROW;

constexpr bool is_segment_size(std::size_t size) noexcept {
  const std::size_t rings = size - boards_size;
  return std::has_single_bit(rings) && rings >= (32 << 10) && rings <= (32 << 20);
}

}  // namespace

Result<Fd> Segment::create(std::size_t ring_size) {
  constexpr std::string_view action = "cannot create shared memory";
  FERRY_TRY(Fd file, Fd::from(::memfd_create("ferry", MFD_CLOEXEC | MFD_ALLOW_SEALING), action));
  if (::ftruncate(file.get(), static_cast<off_t>(boards_size + 2 * ring_size)) != 0 ||
      ::fcntl(file.get(), F_ADD_SEALS, size_seals | F_SEAL_SEAL) != 0) {
    return os_error(action);
  }
  return file;
}

Result<Segment> Segment::map(const Fd& file, bool dialler) {
  struct stat status{};
  const int seals = ::fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & size_seals) != size_seals || ::fstat(file.get(), &status) != 0 ||
      !is_segment_size(static_cast<std::size_t>(status.st_size))) {
    return Error(Errc::protocol_error, "no sealed shared memory of a known size arrived");
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return os_error("cannot map shared memory");
  return Segment({static_cast<std::byte*>(memory), size}, dialler);
}

Segment::~Segment() {
  if (!memory_.empty()) ::munmap(memory_.data(), memory_.size());
}

Half Segment::half(std::size_t index) const noexcept {
  const std::size_t ring_size = (memory_.size() - boards_size) / 2;
  return {reinterpret_cast<Board*>(memory_.data()) + index,
          memory_.subspan(boards_size + index * ring_size, ring_size)};
}

}  // namespace ferry::detail::shm
