#include <fmt/format.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "ferry/ferry.hpp"
#include "tools/ferry/commands.hpp"

namespace ferry::tools {
namespace {

using Json = nlohmann::ordered_json;

void print_json(const Context& context) {
  Json info{
      {"version", version()}, {"caf_version", caf_version()}, {"wire_version", wire_version()}};
  for (const Setting& setting : context.settings()) {
    info["config"][setting.name] = {{"value", setting.value}, {"origin", setting.origin}};
  }
  for (const TransportInfo& transport : context.transports()) {
    info["transports"].push_back(
        {{"name", transport.name},
         {"usable", !transport.unusable},
         {"devices", transport.devices},
         {"reason", transport.unusable ? Json(*transport.unusable) : Json()}});
  }
  std::cout << info.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

void print_text(const Context& context) {
  std::cout << fmt::format("Ferry {} (wire version {}, CAF {})\n\nTransports\n", version(),
                           wire_version(), caf_version());
  for (const TransportInfo& transport : context.transports()) {
    std::cout << (transport.unusable
                      ? fmt::format("  {:<5} unusable: {}\n", transport.name, *transport.unusable)
                      : fmt::format("  {:<5} usable: {}\n", transport.name,
                                    fmt::join(transport.devices, ", ")));
  }
  std::cout << "\nConfig (set with FERRY_<NAME>)\n";
  for (const Setting& setting : context.settings()) {
    std::cout << fmt::format("  {:<22} {:<10} {:<12} {}\n", setting.name, setting.value,
                             setting.origin, setting.description);
  }
}

}  // namespace

Result<void> show_info(bool json) {
  FERRY_TRY(const Context context, Context::create());
  json ? print_json(context) : print_text(context);
  return {};
}

}  // namespace ferry::tools
