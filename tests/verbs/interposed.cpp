#include "tests/verbs/interposed.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

using ferry::testing::interposed;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int ibv_modify_qp(ibv_qp* pair, ibv_qp_attr* attributes, int mask) {
  static const auto real = reinterpret_cast<decltype(&ibv_modify_qp)>(
      ::dlvsym(RTLD_NEXT, "ibv_modify_qp", "IBVERBS_1.1"));
  if (attributes->qp_state == IBV_QPS_RTR) interposed.when_ready_to_receive = *attributes;
  if (attributes->qp_state == IBV_QPS_RTS) interposed.when_ready_to_send = *attributes;
  return real(pair, attributes, mask);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* start, std::size_t size, std::uint64_t address,
                         unsigned access) {
  static const auto real =
      reinterpret_cast<decltype(&ibv_reg_mr_iova2)>(::dlsym(RTLD_NEXT, "ibv_reg_mr_iova2"));
  interposed.last_access = access;
  return real(domain, start, size, address, access);
}

// The mapping is never undone, since nothing tells of the registration's end.
ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* domain, std::uint64_t offset, std::size_t size,
                          std::uint64_t address, int file, int access) {
  errno = EOPNOTSUPP;
  if (std::getenv("TEST_DMABUF") == nullptr) return nullptr;
  void* pages = ::mmap(nullptr, offset + size, PROT_READ | PROT_WRITE, MAP_SHARED, file,
                       ::lseek(file, 0, SEEK_CUR));
  return ibv_reg_mr_iova2(domain, static_cast<char*>(pages) + offset, size, address,
                          static_cast<unsigned>(access));
}

ibv_fork_status ibv_is_fork_initialized() {
  if (!interposed.kernel_is_old) return IBV_FORK_UNNEEDED;
  return interposed.fork_is_initialized ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
}

int ibv_fork_init() {
  interposed.fork_is_initialized = true;
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
