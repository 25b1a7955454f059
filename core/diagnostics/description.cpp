#include "ferry/description.hpp"

#include <fmt/format.h>

#include "core/diagnostics/text.hpp"

namespace ferry {
namespace {

std::string wait_line(const WaitInfo& wait) {
  const double seconds = std::chrono::duration<double>(wait.age).count();
  const std::string age = seconds < 1     ? fmt::format("{:.0f} ms", seconds * 1000)
                          : seconds < 600 ? fmt::format("{:.1f} s", seconds)
                                          : fmt::format("{:.0f} min", seconds / 60);
  return detail::printable(fmt::format("{}{}{}: has waited {} for {}", wait.who,
                                       wait.where.empty() ? "" : " at ", wait.where, age,
                                       wait.what));
}

std::string rail_line(const RailInfo& rail) {
  std::string line = fmt::format("  rail {} {}: {}, sent {} bytes, received {}", rail.transport,
                                 detail::printable(rail.path), rail.up ? "up" : "down",
                                 rail.bytes_sent, rail.bytes_received);
  if (rail.bytes_per_second > 0)
    line += fmt::format(", {:.1f} MiB/s", static_cast<double>(rail.bytes_per_second) / (1 << 20));
  if (rail.failures > 0)
    line += fmt::format(", failures {}, the last: {}", rail.failures,
                        detail::printable(rail.last_failure));
  return line + '\n';
}

}  // namespace

std::string to_string(const EndpointInfo& info) {
  const std::string name = info.name.empty() ? "" : ' ' + detail::in_quotes(info.name);
  std::string text = fmt::format("endpoint {:x}{} to {}{}: link {}, mover {}\n", info.id, name,
                                 detail::printable(info.peer_address), info.open ? "" : " (ended)",
                                 info.transport, info.mover);
  if (!info.rdma.device.empty()) text += fmt::format("  on {}\n", info.rdma.device);
  if (info.authenticated)
    text += info.encrypted ? "  authenticated, over TLS\n" : "  authenticated\n";
  for (const RailInfo& rail : info.rails) text += rail_line(rail);
  for (const PassedOver& other : info.passed_over)
    text += fmt::format("  not {}: {}\n", other.name, detail::printable(other.reason));
  if (const GpuTraffic& gpu = info.gpu; gpu.direct + gpu.ipc + gpu.staged > 0) {
    text +=
        fmt::format("  GPU bytes: {} direct, {} by CUDA IPC, {} staged{}{}\n", gpu.direct, gpu.ipc,
                    gpu.staged, gpu.why_staged.empty() ? "" : " because ", gpu.why_staged);
  }
  if (const Counters& counters = info.counters;
      counters.messages_sent + counters.messages_received > 0) {
    text += fmt::format("  sent {} messages of {} bytes, and received {} of {}\n",
                        counters.messages_sent, counters.bytes_sent, counters.messages_received,
                        counters.bytes_received);
  }
  for (const std::string& line : info.pending) text += fmt::format("  {}\n", line);
  return text;
}

std::string to_string(const WorkerInfo& info) {
  std::string text =
      fmt::format("worker {:x} on {} thread: transports {}\n", info.id,
                  info.local ? "its creator's" : "its own", detail::joined(info.transports, ", "));
  std::string below;
  if (info.restarts > 0) below += fmt::format("restarts: {}\n", info.restarts);
  for (const WaitInfo& wait : info.waits) below += wait_line(wait) + '\n';
  for (const std::string& line : info.pending) below += line + '\n';
  for (const std::string& name : info.actors) below += name + '\n';
  for (const std::string& address : info.listeners)
    below += fmt::format("listener on {}\n", detail::printable(address));
  for (const EndpointInfo& endpoint : info.endpoints) below += to_string(endpoint);
  for (const EndpointInfo& endpoint : info.closing) below += "closing " + to_string(endpoint);
  return text + detail::indented(below);
}

std::string to_string(const ContextInfo& info) {
  std::string text = "context\n";
  for (const TransportInfo& transport : info.transports) {
    text += transport.unusable
                ? fmt::format("transport {} is unusable: {}\n", transport.name, *transport.unusable)
                : fmt::format("transport {} is active: {}\n", transport.name,
                              detail::joined(transport.devices, ", "));
  }
  for (const Setting& setting : info.settings)
    text += fmt::format("option {} is {} ({})\n", setting.name, setting.value, setting.origin);
  for (const std::uint64_t id : info.workers) text += fmt::format("worker {:x}\n", id);
  return text;
}

}  // namespace ferry
