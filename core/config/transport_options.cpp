#include <bit>
#include <charconv>

#include "core/config/option.hpp"

namespace ferry::detail::option {
namespace {

Reader ring_size() {
  const auto parse = [](std::string_view text) -> Result<std::uint64_t> {
    FERRY_TRY(const std::uint64_t bytes, parse_size(text));
    if (std::has_single_bit(bytes)) return bytes;
    return make_error(Errc::invalid_argument, "{} is not a power of two", in_quotes(text));
  };
  return bounded<std::uint64_t>(&Settings::shm_ring_size, 32 << 10, 16 << 20, parse, format_size);
}

Result<std::string> read_verbs_device(std::string_view text, Settings& settings) {
  const std::string name = normalized(text);
  if (words(name).size() != 1 || name.find(':') != std::string::npos)
    return make_error(Errc::invalid_argument,
                      "{} is not one device's name; verbs_port picks its port", in_quotes(text));
  settings.verbs_device = name == "auto" ? "" : trimmed(text);
  return settings.verbs_device.empty() ? "auto" : settings.verbs_device;
}

Reader index_or_auto(std::optional<std::uint8_t> Settings::* field) {
  return [field](std::string_view text, Settings& settings) -> Result<std::string> {
    settings.*field = std::nullopt;
    if (normalized(text) == "auto") return "auto";
    const auto number = parse_size(text);
    if (!number || *number > 255)
      return make_error(Errc::invalid_argument, "{} is neither auto nor between 0 and 255",
                        in_quotes(text));
    settings.*field = static_cast<std::uint8_t>(*number);
    return std::to_string(*number);
  };
}

/// Decimal, or hexadecimal after "0x".
Result<std::uint64_t> parse_number(std::string_view text) {
  const std::string whole = normalized(text);
  const bool is_hexadecimal = whole.starts_with("0x");
  const std::string_view digits = std::string_view(whole).substr(is_hexadecimal ? 2 : 0);
  std::uint64_t value = 0;
  const auto [end, failure] =
      std::from_chars(digits.begin(), digits.end(), value, is_hexadecimal ? 16 : 10);
  if (failure == std::errc() && end == digits.end()) return value;
  return make_error(Errc::invalid_argument, "{} is not a whole number", in_quotes(text));
}

Reader number(std::uint64_t Settings::* field, std::uint64_t least, std::uint64_t most) {
  return bounded(field, least, most, parse_number,
                 [](std::uint64_t value) { return std::to_string(value); });
}

Result<std::string> read_verbs_pkey(std::string_view text, Settings& settings) {
  settings.verbs_pkey.reset();
  if (normalized(text) == "auto") return "auto";
  const auto key = parse_number(text);
  // People write these keys in hexadecimal, so "8001" must not pass as decimal.
  if (!key || !normalized(text).starts_with("0x") || *key > 0xffff || *key % 0x8000 == 0) {
    return make_error(Errc::invalid_argument, "{} is neither auto nor a key such as 0x8001",
                      in_quotes(text));
  }
  settings.verbs_pkey = static_cast<std::uint16_t>(*key);
  return fmt::format("{:#06x}", *key);
}

Result<std::string> read_verbs_retry_timeout(std::string_view text, Settings& settings) {
  settings.verbs_retry_timeout.reset();
  if (normalized(text) == "auto") return "auto";
  FERRY_TRY(const Nanoseconds timeout, parse_duration(text));
  if (timeout < std::chrono::microseconds(8) || timeout > std::chrono::hours(1))
    return make_error(Errc::invalid_argument, "{} is not between 8us and 1h", in_quotes(text));
  settings.verbs_retry_timeout = timeout;
  return format_duration(timeout);
}

bool is_among(std::string_view text, std::string_view spellings) {
  return std::ranges::count(words(spellings), normalized(text)) > 0;
}

Result<std::string> read_verbs_memory_windows(std::string_view text, Settings& settings) {
  settings.verbs_memory_windows.reset();
  if (is_among(text, "auto")) return "auto";
  const bool is_on = is_among(text, spellings_of_on);
  if (!is_on && !is_among(text, spellings_of_off))
    return make_error(Errc::invalid_argument, "{} is not auto, on or off", in_quotes(text));
  settings.verbs_memory_windows = is_on;
  return is_on ? "on" : "off";
}

Result<void> check_rail_name(const std::string& name) {
  const auto refuse = [&name](std::string_view hint) {
    return make_error(Errc::invalid_argument, "{} is no device, interface or address; {}",
                      in_quotes(name), hint);
  };
  if (name.find_first_not_of("0123456789") == std::string::npos)
    return refuse("tcp_flows takes a number");
  if (is_among(name, "auto all none on off")) return refuse("that word must stand alone");
  if (name.find_first_of("/*?^!;=") != std::string::npos)
    return refuse("list whole names with commas, and no subnet or pattern");
  if (std::ranges::count(name, ':') == 1) return refuse("leave the port out");
  return {};
}

// Names are looked up when they are used, since one list can serve hosts that differ.
Result<std::string> read_rails(std::string_view text, Settings& settings) {
  settings.rails.clear();
  settings.uses_rails = !is_among(text, spellings_of_off) && !is_among(text, "none");
  if (!settings.uses_rails) return "off";
  if (is_among(text, spellings_of_on) || is_among(text, "auto all")) return "auto";
  for (std::string& name : words(text)) {
    FERRY_TRY(check_rail_name(name));
    if (std::ranges::count(settings.rails, name) == 0) settings.rails.push_back(std::move(name));
  }
  if (settings.rails.empty() || settings.rails.size() > 16)
    return Error(Errc::invalid_argument, "the list must have 1 to 16 names");
  return joined(settings.rails, ", ");
}

}  // namespace

std::vector<Option> transport_options() {
  using S = Settings;
  return {
      {"shm_ring_size", "512KiB", ring_size(),
       "each direction of a shared-memory link that this side dials"},
      {"shared_pool_size", "256MiB",
       bounded<std::uint64_t>(&S::shared_pool_size, 0, std::uint64_t{1} << 40, parse_size,
                              format_size),
       "each worker's pool of buffers that peers on this host can take over"},
      {"cross_memory_attach", "on", on_or_off(&S::cross_memory_attach),
       "whether large payloads are read straight from the sender's memory"},
      {"verbs_device", "auto", read_verbs_device,
       "the RDMA device; auto is the fastest, and then the nearest"},
      {"verbs_port", "auto", index_or_auto(&S::verbs_port), "its port; auto is any active one"},
      {"verbs_gid", "auto", index_or_auto(&S::verbs_gid),
       "its GID index; auto is the LID on InfiniBand, and RoCE v2 on Ethernet"},
      {"verbs_mtu", "auto",
       choice(&S::verbs_mtu, {{"auto", 0},
                              {"256", 256},
                              {"512", 512},
                              {"1024 1k 1kib", 1024},
                              {"2048 2k 2kib", 2048},
                              {"4096 4k 4kib", 4096}}),
       "the largest MTU to use; auto is the port's"},
      {"verbs_shared_receives", "on", on_or_off(&S::verbs_shared_receives),
       "whether links share a receive queue where the device has one"},
      {"verbs_traffic_class", "0", number(&S::verbs_traffic_class, 0, 255),
       "the traffic class of RoCE packets: four times their DSCP, plus the ECN bits"},
      {"verbs_service_level", "0", number(&S::verbs_service_level, 0, 15),
       "the service level of RDMA packets"},
      {"verbs_pkey", "auto", read_verbs_pkey, "the partition key; auto is the port's first"},
      {"verbs_retries", "6", number(&S::verbs_retries, 0, 7),
       "how often an adapter sends an unanswered packet again"},
      {"verbs_retry_timeout", "auto", read_verbs_retry_timeout,
       "how long it waits each time; with auto, all tries outlast heartbeat_timeout"},
      {"verbs_memory_windows", "auto", read_verbs_memory_windows,
       "whether peers get memory windows, in place of a registration for each message"},
      {"rails", "auto", read_rails,
       "the RDMA devices or the interfaces that large payloads are spread over, auto, or off"},
      {"tcp_flows", "1", number(&S::tcp_flows, 1, 16),
       "how many TCP connections carry large payloads on each of those paths"},
      {"cuda_ipc", "on", on_or_off(&S::cuda_ipc),
       "whether GPU payloads are copied straight between processes of one host"},
      {"cuda_ipc_handles", "64", count(&S::cuda_ipc_handles),
       "the most GPU allocations of one peer that stay mapped"},
      {"cuda_ipc_early_release", "off", on_or_off(&S::cuda_ipc_early_release),
       "whether an adopted GPU buffer is released while a peer still has its allocation open"},
  };
}

}  // namespace ferry::detail::option
