#include "tests/gpu/standin/heap.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <string>

// An importer locks the allocation's first byte in the file. That ends with its process, so an
// exporter can tell whether the allocation is still open anywhere.

namespace standin {
namespace {

constexpr std::size_t gpu_capacity = std::size_t{4} << 30;
std::atomic<std::size_t> gpu_used{0};

void* reserve(std::size_t size) {
  void* start =
      ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) forbid("cannot reserve addresses");
  return start;
}

bool lock_byte(int file, std::size_t offset, short type) {
  const struct flock byte{type, SEEK_SET, static_cast<off_t>(offset), 1, 0};
  return ::fcntl(file, F_OFD_SETLK, &byte) == 0;
}

std::shared_ptr<Physical> physical_of(int file) {
  struct stat status{};
  if (::fstat(file, &status) != 0) return nullptr;
  auto memory = std::make_shared<Physical>();
  memory->file = file;
  memory->size = static_cast<std::size_t>(status.st_size);
  memory->inode = status.st_ino;
  // The file's group bits say whose memory it is.
  memory->device = static_cast<int>((status.st_mode & S_IRWXG) >> 3);
  return memory;
}

}  // namespace

std::shared_ptr<Physical> Physical::create(std::size_t size, int device) {
  if (size > gpu_capacity - gpu_used) return nullptr;
  const int file = ::memfd_create("stand-in GPU", MFD_CLOEXEC);
  if (file < 0 || ::ftruncate(file, static_cast<off_t>(size)) != 0 ||
      ::fchmod(file, S_IRWXU | static_cast<mode_t>(device << 3)) != 0)
    forbid("cannot make an allocation");
  gpu_used += size;
  auto memory = physical_of(file);
  memory->is_own = true;
  return memory;
}

std::shared_ptr<Physical> Physical::import(int file) { return physical_of(file); }

Physical::~Physical() {
  if (is_own) gpu_used -= size;
  ::close(file);
}

Reservation::Reservation(std::size_t its_size, bool is_on_host)
    : size(its_size),
      bytes(static_cast<std::byte*>(reserve(size))),
      address(is_on_host ? bytes : reserve(size)) {}

Reservation::~Reservation() {
  if (address != bytes) ::munmap(address, size);
  ::munmap(bytes, size);
}

void Reservation::map(std::size_t offset, const Physical& memory) const {
  if (::mmap(bytes + offset, memory.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
             memory.file, 0) == MAP_FAILED)
    forbid("cannot map an allocation");
}

CUdeviceptr Reservation::start() const { return std::bit_cast<CUdeviceptr>(address); }

Heap& heap() {
  static auto* const instance = new Heap;
  return *instance;
}

std::shared_ptr<Allocation> Heap::find(CUdeviceptr address) const {
  const auto found = allocations.lower_bound(address);
  return found != allocations.end() && address - found->first < found->second->size ? found->second
                                                                                    : nullptr;
}

Allocation& Heap::add(Allocation allocation) {
  allocation.id = ++last_id;
  const CUdeviceptr address = allocation.address;
  return *(allocations[address] = std::make_shared<Allocation>(std::move(allocation)));
}

Allocation& Heap::add(Origin origin, const std::shared_ptr<Physical>& physical, std::size_t offset,
                      std::size_t size) {
  const auto reservation = std::make_shared<Reservation>(
      physical->size, origin == Origin::managed || origin == Origin::pinned);
  reservation->map(0, *physical);
  return add({origin, reservation->start() + offset, size, reservation, physical, offset});
}

void Heap::remove(CUdeviceptr address, std::initializer_list<Origin> origins) {
  const auto found = allocations.find(address);
  if (found == allocations.end() || std::ranges::count(origins, found->second->origin) == 0)
    forbid("an address was freed or closed that is not the base of such an allocation");
  Allocation& allocation = *found->second;
  if (--allocation.opens > 0) return;
  if (found->second.use_count() > 1)
    forbid("memory was freed or closed while a stream still used it");
  if (allocation.physical->is_own && !is_on("frees_open_memory") &&
      !lock_byte(allocation.physical->file, allocation.offset, F_WRLCK))
    forbid("memory was freed while another process had it open");
  allocations.erase(found);
}

Reached reach(CUdeviceptr address, std::size_t size) {
  const std::lock_guard lock(heap().mutex);
  auto last = heap().find(address);
  if (!last) return {std::bit_cast<std::byte*>(address), {}};
  Reached reached{last->reservation->bytes + (address - last->reservation->start()), {last}};
  while (address + size > last->address + last->size) {
    const auto next = heap().find(last->address + last->size);
    if (!next || last->origin != Origin::vmm || next->reservation != last->reservation)
      forbid("a copy leaves its allocation");
    reached.allocations.push_back(last = next);
  }
  return reached;
}

Handle Handle::of(const Allocation& allocation) {
  const Physical& memory = *allocation.physical;
  return {::getpid(), memory.file, memory.inode, allocation.offset, allocation.size, {}};
}

std::shared_ptr<Physical> Handle::open() const {
  if (process == ::getpid()) forbid("a handle was opened in the process that exported it");
  const std::string path = "/proc/" + std::to_string(process) + "/fd/" + std::to_string(file);
  auto memory = physical_of(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  const bool is_there = memory && memory->inode == inode && offset + size <= memory->size &&
                        lock_byte(memory->file, offset, F_RDLCK);
  return is_there ? memory : nullptr;
}

}  // namespace standin
