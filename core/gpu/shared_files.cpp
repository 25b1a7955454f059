#include "core/gpu/shared_files.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <atomic>
#include <bit>

#include "core/os/random.hpp"
#include "ferry/try.hpp"

// A list is published as a memfd with a `ListHead` and its entries. docs/wire-format.md has the
// layout.

namespace ferry::detail::gpu {
namespace {

constexpr std::uint64_t most_listed_files = 16384;

struct ListHandle {
  std::uint32_t process;
  std::uint32_t file;
  Nonce secret;  ///< Shows that the process id has led to the right process.
  std::array<std::byte, 40> unused;
};

struct ListHead {
  Nonce secret;
  std::uint32_t count;
  std::uint32_t is_pool;
  IpcHandle pool_pointer;
};

struct ListEntry {
  std::uint64_t file;
  std::uint64_t size;
};

std::atomic<std::size_t> published_files{0};

struct Published : Immovable {
  Published(FileList its_list, Fd its_file) noexcept
      : list(std::move(its_list)), file(std::move(its_file)) {
    published_files += list.files.size() + 1;
  }
  ~Published() { published_files -= list.files.size() + 1; }

  FileList list;
  Fd file;
};

Result<Fd> take_descriptor(const Fd& process, std::uint64_t number) {
  return Fd::from(static_cast<int>(::syscall(SYS_pidfd_getfd, process.get(), number, 0)),
                  "cannot take the descriptor of the peer's VMM or pool memory, which needs the "
                  "right to trace it (kernel.yama.ptrace_scope)");
}

bool read_whole(const Fd& file, void* place, std::size_t size, std::size_t offset) {
  return ::pread(file.get(), place, size, static_cast<off_t>(offset)) == static_cast<ssize_t>(size);
}

}  // namespace

Result<void> check_room_for_files(std::size_t count) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  if (count <= most_listed_files && published_files + count < limit.rlim_cur / 4) return {};
  return make_error(Errc::unsupported,
                    "exporting the memory takes {} more file descriptors; raise ulimit -n", count);
}

Result<Export> publish(FileList list) {
  FERRY_TRY(const Nonce secret, make_nonce());
  FERRY_TRY(Fd file, Fd::from(::memfd_create("ferry-gpu-files", MFD_CLOEXEC), "cannot export"));
  const ListHead head{secret, static_cast<std::uint32_t>(list.files.size()),
                      list.pool_pointer ? 1U : 0U, list.pool_pointer.value_or(IpcHandle())};
  std::string contents(reinterpret_cast<const char*>(&head), sizeof head);
  for (const auto& [descriptor, size] : list.files) {
    const ListEntry entry{static_cast<std::uint64_t>(descriptor.get()), size};
    contents.append(reinterpret_cast<const char*>(&entry), sizeof entry);
  }
  if (::write(file.get(), contents.data(), contents.size()) != std::ssize(contents))
    return os_error("cannot export");
  const ListHandle handle{
      static_cast<std::uint32_t>(::getpid()), static_cast<std::uint32_t>(file.get()), secret, {}};
  return Export{std::bit_cast<IpcHandle>(handle),
                std::make_shared<Published>(std::move(list), std::move(file))};
}

Result<FileList> take_files(const IpcHandle& opaque) {
  const auto handle = std::bit_cast<ListHandle>(opaque);
  FERRY_TRY(const Fd process,
            Fd::from(static_cast<int>(::syscall(SYS_pidfd_open, handle.process, 0)),
                     "cannot find the peer's process, which must share a PID namespace"));
  FERRY_TRY(const Fd file, take_descriptor(process, handle.file));
  const Error not_listed(Errc::unsupported, "the peer's VMM or pool memory is not where it said");
  ListHead head{};
  // Only a memfd has seals, and reading one never blocks.
  if (::fcntl(file.get(), F_GET_SEALS) < 0 || !read_whole(file, &head, sizeof head, 0) ||
      head.secret != handle.secret || head.count == 0 || head.count > most_listed_files)
    return not_listed;
  std::vector<ListEntry> entries(head.count);
  if (!read_whole(file, entries.data(), entries.size() * sizeof(ListEntry), sizeof head))
    return not_listed;
  FileList list;
  if (head.is_pool != 0) list.pool_pointer = head.pool_pointer;
  for (const ListEntry& entry : entries) {
    FERRY_TRY(Fd descriptor, take_descriptor(process, entry.file));
    list.files.push_back({std::move(descriptor), entry.size});
  }
  return list;
}

}  // namespace ferry::detail::gpu
