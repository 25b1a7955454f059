#include "tools/ferry/check/advice.hpp"

#include <array>

namespace ferry::tools::checking {
namespace {

constexpr std::string_view for_yama =
    "let the processes trace each other: set kernel.yama.ptrace_scope to 0, or give a container "
    "CAP_SYS_PTRACE and the peer's PID namespace";
constexpr std::string_view for_locked_memory =
    "raise ulimit -l on both hosts, best to unlimited; for a container, add --ulimit memlock=-1";
constexpr std::string_view for_gpudirect =
    "load nvidia-peermem on both hosts, or use NVIDIA's open kernel modules with Linux 5.12 or "
    "later, which have dmabuf";

/// The first whose words are in the reason applies.
constexpr std::array<std::pair<std::string_view, std::string_view>, 20> by_reason{{
    {"came back wrong", "do not use this path: turn it off by its option, and report the fault"},
    {" is off", "turn that option on, on both sides"},
    {"ulimit -l", for_locked_memory},
    {"the payload could not be registered", for_locked_memory},
    {"the GPU's memory could not be registered", for_gpudirect},
    {"verbs_mtu",
     "give every switch and interface on the path one MTU, or set FERRY_VERBS_MTU=1024"},
    {"the fabric does not reach",
     "check the cabling and routes of this port, and that verbs_gid and verbs_pkey name the peer's "
     "network"},
    {"InfiniBand and the other on Ethernet", "name a device of the peer's kind in verbs_device"},
    {"every port of worker_ports", "widen worker_ports on the side that listens"},
    {"max_message_size", "raise max_message_size to 4 MiB or more, on both sides"},
    {"the rail ",
     "let the peer's worker_ports through the firewall, or leave that path out of the rails "
     "option"},
    {"is down", "bring the port up; on InfiniBand, a subnet manager must run"},
    {"offers none", "set rails or tcp_flows for the peer too"},
    {"no second path", "name interfaces that both hosts have in the rails option"},
    {"secret", "give both sides the same FERRY_SECRET"},
    {"pool could not be mapped", "run both processes as one user, in one PID namespace"},
    {"no answer within", "check the address, and that no firewall drops its port"},
    {"refused", "start ferry check --listen ADDRESS on the other host"},
    {"out of memory", "free some of the GPU's memory"},
    {"the deadline", "run it again with a larger --timeout; if it still hangs, report the fault"},
}};

}  // namespace

std::string advice_for(const Check& check, std::string_view reason, bool is_only_slow) {
  for (const auto& [words, advice] : by_reason) {
    if (reason.find(words) != std::string_view::npos) return std::string(advice);
  }
  switch (is_only_slow ? check.request.path : Path::any) {
    case Path::cross_memory: return std::string(for_yama);
    case Path::direct: return "run both processes as one user, in one PID namespace";
    case Path::cuda_ipc:
      return "let both processes see both GPUs, and share the IPC and PID namespaces between "
             "containers; GPUs need peer access (nvidia-smi topo -p2p r)";
    default: return "run it again with FERRY_LOG_LEVEL=debug on both sides";
  }
}

}  // namespace ferry::tools::checking
