#include "ferry/device.hpp"

#include <algorithm>
#include <charconv>
#include <optional>
#include <ostream>

#include "core/diagnostics/error.hpp"
#include "core/diagnostics/text.hpp"
#include "core/gpu/driver.hpp"
#include "ferry/detail/storage.hpp"
#include "ferry/try.hpp"

namespace ferry {
namespace {

std::optional<MemoryKind> kind_named(std::string_view word) {
  if (word == "cpu") return MemoryKind::host;
  if (word == "cuda" || word == "gpu") return MemoryKind::device;
  return std::nullopt;
}

std::optional<int> index_in(std::string_view digits) {
  int index = 0;
  const auto [stop, failure] = std::from_chars(digits.begin(), digits.end(), index);
  if (failure != std::errc() || stop != digits.end() || index < 0) return std::nullopt;
  return index;
}

std::string names_of(const std::vector<Device>& list) {
  std::vector<std::string> names(list.size());
  std::ranges::transform(list, names.begin(), &Device::name);
  return detail::joined(names, ", ");
}

}  // namespace

Result<Device> Device::named(std::string_view name) {
  constexpr std::string_view tensorflow_prefix = "/device:";
  const std::string lower_case = detail::normalized(name);
  std::string_view text = lower_case;
  if (text.starts_with(tensorflow_prefix)) text.remove_prefix(tensorflow_prefix.size());

  const std::size_t colon = text.find(':');
  const auto kind = kind_named(text.substr(0, colon));
  const auto index = index_in(colon == std::string_view::npos ? "0" : text.substr(colon + 1));
  if (kind == MemoryKind::host && index == 0) return Device();
  const std::vector<Device> present = devices();
  if (!kind || !index) {
    return detail::make_error(Errc::invalid_argument,
                              "{} is not a device name such as cpu or cuda:0 (present: {})",
                              detail::in_quotes(name), names_of(present));
  }
  const Device device(*kind, *index);
  if (std::ranges::find(present, device) == present.end()) {
    const auto gpus = gpu_names();
    return detail::make_error(Errc::not_found, "there is no device {} (present: {}){}",
                              detail::in_quotes(name), names_of(present),
                              gpus ? "" : ": " + gpus.error().message());
  }
  return device;
}

std::string Device::name() const {
  return kind_ == MemoryKind::host ? "cpu" : fmt::format("cuda:{}", index_);
}

Result<std::vector<std::string>> gpu_names() {
  FERRY_TRY(const detail::gpu::Driver* driver, detail::gpu::load_driver());
  return driver->names();
}

std::vector<Device> devices() {
  std::vector<Device> all{Device()};
  const auto gpus = gpu_names();
  for (std::size_t index = 0; gpus && index < gpus->size(); ++index)
    all.push_back(detail::Access::make<Device>(MemoryKind::device, static_cast<int>(index)));
  return all;
}

std::ostream& operator<<(std::ostream& out, Device device) { return out << device.name(); }

}  // namespace ferry
