#include "core/memory/shared_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ferry/try.hpp"

namespace ferry::detail {
namespace {

constexpr int size_seals = F_SEAL_SHRINK | F_SEAL_GROW;

}  // namespace

Result<Fd> create_shared_file(std::size_t size) {
  constexpr std::string_view action = "cannot create shared memory";
  // Past this limit, `ftruncate` would kill the process with SIGXFSZ.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
    return make_error(Errc::system, "{}: it is past the limit on file size (ulimit -f)", action);
  FERRY_TRY(Fd file, Fd::from(::memfd_create("ferry", MFD_CLOEXEC | MFD_ALLOW_SEALING), action));
  if (::ftruncate(file.get(), static_cast<off_t>(size)) != 0 ||
      ::fcntl(file.get(), F_ADD_SEALS, size_seals | F_SEAL_SEAL) != 0) {
    return os_error(action);
  }
  return file;
}

Result<FileId> identify(const Fd& file) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) return os_error("cannot identify shared memory");
  return FileId{static_cast<std::uint64_t>(file.get()), status.st_dev, status.st_ino};
}

// The process id or the descriptor may have been reused, and merely opening another kind of file,
// such as a device, can have effects. So the path is first opened with O_PATH and checked.
Result<Fd> open_file_of(pid_t process, const FileId& file) {
  constexpr std::string_view action = "cannot open the peer's memory through /proc";
  const std::string path = fmt::format("/proc/{}/fd/{}", process, file.descriptor);
  FERRY_TRY(const Fd pinned, Fd::from(::open(path.c_str(), O_PATH | O_CLOEXEC), action));
  struct stat status{};
  if (::fstat(pinned.get(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_dev != file.device || status.st_ino != file.inode) {
    return make_error(Errc::not_found, "{}: it is another file", action);
  }
  const std::string own_path = fmt::format("/proc/self/fd/{}", pinned.get());
  return Fd::from(::open(own_path.c_str(), O_RDWR | O_CLOEXEC), action);
}

void advise_pages(std::span<std::byte> memory, int advice) noexcept {
  const auto page = static_cast<std::size_t>(::getpagesize());
  void* start = memory.data();
  std::size_t size = memory.size();
  if (std::align(page, page, start, size) != nullptr) ::madvise(start, size - size % page, advice);
}

void discard_pages(std::span<std::byte> memory) noexcept { advise_pages(memory, MADV_REMOVE); }

Result<Mapping> Mapping::of(const Fd& file) {
  struct stat status{};
  const int seals = ::fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & size_seals) != size_seals || ::fstat(file.get(), &status) != 0) {
    return Error(Errc::protocol_error, "no sealed shared memory arrived");
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) {
    return os_error("cannot map shared memory", errno,
                    errno == ENOMEM ? Errc::out_of_memory : Errc::system);
  }
  Mapping mapping;
  mapping.bytes_ = {static_cast<std::byte*>(memory), size};
  return mapping;
}

Mapping::~Mapping() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

}  // namespace ferry::detail
