#include "services/top/report.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <tuple>

#include "core/os/hosts.hpp"

namespace ferry::detail::top {
namespace {

constexpr int report_version = 1;
constexpr std::size_t longest_text = 500;

// The most bytes of each kind of list.
constexpr std::size_t room_in_endpoint = std::size_t{4} << 10;
constexpr std::size_t room_in_worker = std::size_t{32} << 10;
constexpr std::size_t room_for_endpoints = std::size_t{256} << 10;
constexpr std::size_t room_for_workers = std::size_t{8} << 20;

/// The length of the UTF-8 character that starts `text`, or 0 if that is malformed.
std::size_t character_length(std::string_view text) noexcept {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  const std::size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  std::uint32_t code = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(next);
    if ((byte & 0xc0U) != 0x80) return 0;
    code = code << 6 | (byte & 0x3fU);
  }
  const std::uint32_t least = length == 4 ? 0x1'0000 : length == 3 ? 0x800 : 0x80;
  return code >= least && code <= 0x10'ffff && (code < 0xd800 || code > 0xdfff) ? length : 0;
}

/// JSON has no form for a byte that is not UTF-8, so that becomes the four characters \xNN.
std::string json_text(std::string_view text) {
  std::string json = "\"";
  std::size_t at = 0;
  while (at < std::min(text.size(), longest_text)) {
    const auto byte = static_cast<unsigned char>(text[at]);
    const std::size_t length = character_length(text.substr(at));
    if (length == 0) {
      json += fmt::format("\\\\x{:02x}", byte);
    } else if (byte < 0x20 || byte == '"' || byte == '\\') {
      json += fmt::format("\\u{:04x}", byte);
    } else {
      json += text.substr(at, length);
    }
    at += std::max<std::size_t>(length, 1);
  }
  return json + (at < text.size() ? "...\"" : "\"");
}

/// The members `name`, with the first items that fit in `room`, and `name_omitted`.
template <class Item, class Encode>
std::string json_list(std::string_view name, const std::vector<Item>& items, std::size_t room,
                      Encode encode) {
  std::string list;
  std::size_t count = 0;
  for (; count < items.size(); ++count) {
    const std::string item = (count == 0 ? "" : ",") + encode(items[count]);
    if (list.size() + item.size() > room) break;
    list += item;
  }
  return fmt::format(R"("{0}":[{1}],"{0}_omitted":{2})", name, list, items.size() - count);
}

std::string json_counters(const Counters& counters) {
  return fmt::format(
      R"("counters":{{"messages_sent":{},"bytes_sent":{},"messages_received":{},)"
      R"("bytes_received":{},"stalled_on_credit_ns":{}}},"queues":{{"unfinished_sends":{},)"
      R"("posted_receives":{},"unclaimed_messages":{},"unclaimed_bytes":{}}})",
      counters.messages_sent, counters.bytes_sent, counters.messages_received,
      counters.bytes_received, counters.stalled_on_credit.count(), counters.unfinished_sends,
      counters.posted_receives, counters.unclaimed_messages, counters.unclaimed_bytes);
}

std::string json_peer(const EndpointInfo& peer) {
  return fmt::format(R"({{"id":"{:x}","name":{},"address":{},"transport":{},"closing":{},{},{}}})",
                     peer.id, json_text(peer.name), json_text(peer.peer_address),
                     json_text(peer.transport), !peer.open, json_counters(peer.counters),
                     json_list("pending", peer.pending, room_in_endpoint, json_text));
}

std::string json_wait(const WaitInfo& wait) {
  return fmt::format(R"({{"who":{},"what":{},"where":{},"age_ns":{}}})", json_text(wait.who),
                     json_text(wait.what), json_text(wait.where), wait.age.count());
}

/// Those with the longest queues come first and then the busiest, since the list may be cut. Those
/// that are closing are marked as not open.
std::vector<EndpointInfo> ranked_peers(WorkerInfo& info) {
  std::vector<EndpointInfo> peers = std::move(info.endpoints);
  for (EndpointInfo& closing : info.closing) peers.emplace_back(std::move(closing)).open = false;
  std::ranges::sort(peers, std::greater(), [](const EndpointInfo& peer) {
    const Counters& counters = peer.counters;
    return std::tuple(counters.unfinished_sends + counters.unclaimed_messages,
                      counters.messages_sent + counters.messages_received, peer.id);
  });
  return peers;
}

}  // namespace

std::string report_on_worker(WorkerInfo info, TimePoint time) {
  const std::vector<EndpointInfo> peers = ranked_peers(info);
  return fmt::format(R"({{"id":"{:x}","local":{},"held":false,"time_ns":{},{},{},{},{},{},{}}})",
                     info.id, info.local, Nanoseconds(time.time_since_epoch()).count(),
                     json_counters(info.counters),
                     json_list("listeners", info.listeners, room_in_worker, json_text),
                     json_list("peers", peers, room_for_endpoints, json_peer),
                     json_list("waits", info.waits, room_in_worker, json_wait),
                     json_list("pending", info.pending, room_in_worker, json_text),
                     json_list("actors", info.actors, room_in_worker, json_text));
}

std::string report_on_held_worker(std::uint64_t id, bool local, Nanoseconds silence) {
  return fmt::format(R"({{"id":"{:x}","local":{},"held":true,"held_ns":{}}})", id, local,
                     silence.count());
}

std::string report_on_process(const std::vector<std::string>& workers) {
  return fmt::format(R"({{"version":{},"program":{},"pid":{},"host":{},{}}})", report_version,
                     json_text(program_invocation_short_name), ::getpid(),
                     json_text(own_host_name()),
                     json_list("workers", workers, room_for_workers, std::identity()));
}

}  // namespace ferry::detail::top
