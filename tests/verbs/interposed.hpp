#pragma once

#include <infiniband/verbs.h>

#include <atomic>

// This program defines a few functions of libibverbs, to see what Ferry asks of it and to add what
// Soft-RoCE lacks. With TEST_DMABUF set, the stand-in GPU's memory can be registered as a dma-buf.

namespace ferry::testing {

struct Interposed {
  /// As the last queue pair got them.
  ibv_qp_attr when_ready_to_receive{};
  ibv_qp_attr when_ready_to_send{};
  std::atomic<bool> kernel_is_old{false};
  std::atomic<bool> fork_is_initialized{false};
  std::atomic<unsigned> last_access{0};
};

inline Interposed interposed;

}  // namespace ferry::testing
