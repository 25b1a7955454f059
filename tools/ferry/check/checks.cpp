#include "tools/ferry/check/checks.hpp"

#include <arpa/inet.h>
#include <net/if.h>

#include <algorithm>
#include <random>
#include <sstream>

#include "ferry/device.hpp"

namespace ferry::tools::checking {
namespace {

using Variables = std::vector<std::string>;

std::string lower_case(std::string text) {
  for (char& letter : text)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

/// Whether a name of the rails option is an IP address, or an interface or a device of this host.
bool is_known_rail(const std::string& name, const std::vector<TransportInfo>& transports) {
  in_addr address{};
  if (name.find(':') != std::string::npos || ::inet_pton(AF_INET, name.c_str(), &address) == 1 ||
      ::if_nametoindex(name.c_str()) != 0 || ::if_nametoindex(lower_case(name).c_str()) != 0)
    return true;
  return std::ranges::any_of(transports, [&name](const TransportInfo& transport) {
    return std::ranges::any_of(transport.devices, [&name](const std::string& port) {
      return lower_case(port).starts_with(lower_case(name) + ':');
    });
  });
}

class Planner {
 public:
  Planner(const Context& context, bool has_own_peer)
      : settings_(context.settings()), has_own_peer_(has_own_peer) {
    const auto names = gpu_names();
    gpus_ = names ? static_cast<std::uint8_t>(names->size()) : 0;
    for (const TransportInfo& transport : context.transports()) add_transport(transport);
    add_unknown_rails(context);
    if (!names) checks.push_back({"any", "GPU memory", {}, {}, names.error().message()});
  }

  std::vector<Check> checks;

 private:
  [[nodiscard]] std::string option(std::string_view name) const {
    return std::ranges::find(settings_, name, &Setting::name)->value;
  }

  void add_unknown_rails(const Context& context) {
    if (option("rails") == "auto" || option("rails") == "off") return;
    std::istringstream list(option("rails"));
    for (std::string name; std::getline(list >> std::ws, name, ',');) {
      if (is_known_rail(name, context.transports())) continue;
      checks.push_back({"any",
                        "the rail " + name,
                        {},
                        {},
                        "this host has no interface or active RDMA device of that name"});
    }
  }

  void add_transport(const TransportInfo& transport) {
    link_ = transport.name;
    common_ = {"FERRY_TRANSPORTS=" + link_, "FERRY_RAILS=off"};
    if (transport.unusable)
      return checks.push_back({link_, "the link", {}, {}, *transport.unusable});
    if (link_ == "shm") return add_shm();
    if (link_ == "tcp") return add_tcp();
    const bool is_named = option("verbs_device") != "auto";
    for (const std::string& port :
         is_named ? Variables{option("verbs_device")} : transport.devices) {
      const std::size_t colon = port.rfind(':');
      link_ = "verbs " + port;
      common_ = {"FERRY_TRANSPORTS=verbs", "FERRY_RAILS=off"};
      if (!is_named) {
        common_.push_back("FERRY_VERBS_DEVICE=" + port.substr(0, colon));
        common_.push_back("FERRY_VERBS_PORT=" + port.substr(colon + 1));
      }
      add_verbs();
    }
    link_ = "verbs";
    common_ = {"FERRY_TRANSPORTS=verbs"};
    if (transport.devices.size() > 1 && option("rails") != "off" &&
        (!is_named || option("rails") != "auto"))
      add("messages over rails", Traffic::messages, Memory::host, Path::rails);
  }

  void add(std::string name, Traffic traffic, Memory memory, Path path, Variables more = {},
           std::uint8_t gpu = 0) {
    more.insert(more.begin(), common_.begin(), common_.end());
    checks.push_back({link_, std::move(name), {traffic, memory, path, gpu}, std::move(more)});
  }

  void add_for_each_gpu(const std::string& how, Path path) {
    for (std::uint8_t gpu = 0; gpu < gpus_; ++gpu) {
      add("messages " + how, Traffic::messages, Memory::device, path, {}, gpu);
      add("puts and gets " + how, Traffic::puts_and_gets, Memory::device, path, {}, gpu);
    }
  }

  void add_other_cuda_kinds() {
    if (gpus_ == 0) return;
    add("messages", Traffic::messages, Memory::pinned, Path::any);
    add("messages, staged", Traffic::messages, Memory::managed, Path::any);
  }

  void add_shm() {
    add("round trips", Traffic::round_trips, Memory::host, Path::any);
    add("messages in chunks", Traffic::messages, Memory::host, Path::any,
        {"FERRY_CROSS_MEMORY_ATTACH=off"});
    add("messages by cross-memory attach", Traffic::messages, Memory::host, Path::cross_memory);
    add("messages by pool hand-over", Traffic::messages, Memory::pool, Path::hand_over);
    add("puts and gets, direct", Traffic::puts_and_gets, Memory::pool, Path::direct);
    add("puts and gets, served", Traffic::puts_and_gets, Memory::host, Path::any);
    add_for_each_gpu("by CUDA IPC", Path::cuda_ipc);
    if (gpus_ > 0)
      add("messages, staged", Traffic::messages, Memory::device, Path::any, {"FERRY_CUDA_IPC=off"});
    add_other_cuda_kinds();
  }

  void add_verbs() {
    add("round trips", Traffic::round_trips, Memory::host, Path::any);
    add("messages by RDMA", Traffic::messages, Memory::host, Path::rdma);
    add("puts and gets by RDMA", Traffic::puts_and_gets, Memory::host, Path::rdma);
    add_for_each_gpu("by GPUDirect RDMA", Path::rdma);
    add_other_cuda_kinds();
  }

  void add_tcp() {
    add("round trips", Traffic::round_trips, Memory::host, Path::any);
    add("messages in chunks", Traffic::messages, Memory::host, Path::any);
    add("puts and gets, served", Traffic::puts_and_gets, Memory::host, Path::any);
    const bool has_secret = option("secret") != "not set" || option("secret_file") != "not set";
    if (has_secret || has_own_peer_) {
      Variables tls{"FERRY_ENCRYPT=on"};
      std::random_device random;
      if (!has_secret)
        tls.push_back("FERRY_SECRET=" + std::to_string(random()) + std::to_string(random()));
      add("messages over TLS", Traffic::messages, Memory::host, Path::any, std::move(tls));
    }
    if (gpus_ > 0) add("messages, staged", Traffic::messages, Memory::device, Path::any);
    add_other_cuda_kinds();
    common_ = {"FERRY_TRANSPORTS=tcp"};
    if (has_own_peer_) {
      add("messages over two flows", Traffic::messages, Memory::host, Path::rails,
          {"FERRY_RAILS=auto", "FERRY_TCP_FLOWS=2"});
    } else if (option("rails") != "off" &&
               (option("rails") != "auto" || option("tcp_flows") != "1")) {
      add("messages over rails", Traffic::messages, Memory::host, Path::rails);
    }
  }

  std::vector<Setting> settings_;
  bool has_own_peer_;
  std::uint8_t gpus_ = 0;
  std::string link_;
  Variables common_;
};

}  // namespace

std::string Check::memory_name() const {
  if (!why_skipped.empty()) return "any";
  constexpr std::array names{"host", "pool", "pinned", "managed", "cuda:"};
  return names.at(static_cast<std::size_t>(request.memory)) +
         (request.memory == Memory::device ? std::to_string(request.gpu) : "");
}

std::vector<Check> plan_checks(const Context& context, bool has_own_peer) {
  return Planner(context, has_own_peer).checks;
}

}  // namespace ferry::tools::checking
