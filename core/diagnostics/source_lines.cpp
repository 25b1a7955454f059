#include "core/diagnostics/source_lines.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/diagnostics/text.hpp"

namespace ferry::detail {
namespace {

constexpr std::string_view this_source_file = __FILE__;

bool is_in_source_tree(std::string_view file) {
  constexpr std::array folders{"actors/", "core/", "protocol/", "services/", "transports/"};
  const auto root = this_source_file.substr(0, this_source_file.rfind("core/diagnostics/"));
  if (!file.starts_with(root)) return false;
  file.remove_prefix(root.size());
  if (file.starts_with("./")) file.remove_prefix(2);
  return std::ranges::any_of(folders, [file](const char* each) { return file.starts_with(each); });
}

/// Null if the library was linked statically.
const void* shared_library_base() {
  Dl_info own{};
  if (::dladdr(this_source_file.data(), &own) == 0 || own.dli_fname == nullptr) return nullptr;
  const std::string_view path = own.dli_fname;
  return path.substr(path.rfind('/') + 1).starts_with("libferry.so") ? own.dli_fbase : nullptr;
}

// Compiler caches and options change paths. So for the shared library, what counts is whether the
// text of the path is stored in it.
bool is_library_file(const char* file) {
  static const void* const base = shared_library_base();
  if (base == nullptr) return is_in_source_tree(file);
  Dl_info its{};
  return ::dladdr(file, &its) != 0 && its.dli_fbase == base;
}

}  // namespace

bool SourceLines::is_own(SourceLine line) {
  if (line.file == nullptr) return false;
  const auto [entry, is_new] = is_own_.try_emplace(line.file);
  if (is_new) entry->second = is_library_file(line.file);
  return entry->second;
}

std::string SourceLines::text(SourceLine line) { return is_own(line) ? "" : line_text(line); }

std::string line_text(SourceLine line) {
  if (line.file == nullptr) return {};
  // A public header's inline code is compiled as a part of the application.
  if (std::string_view(line.file).find("include/ferry/") != std::string_view::npos) return {};
  return fmt::format("{}:{}", printable(line.file), line.line);
}

}  // namespace ferry::detail
