#pragma once

#include <string_view>

// The versions of the headers, the library, CAF and the wire format.

// NOLINTBEGIN(modernize-macro-to-enum): the preprocessor and the build read these.
#define FERRY_VERSION_MAJOR 0
#define FERRY_VERSION_MINOR 1
#define FERRY_VERSION_PATCH 0
// NOLINTEND(modernize-macro-to-enum)

namespace ferry {

struct VersionNumbers {
  int major;
  int minor;
  int patch;
};

/// The version of the linked library, as numbers and as text such as "0.1.0".
VersionNumbers version_numbers() noexcept;
std::string_view version() noexcept;

/// The version of CAF that the library was built with.
std::string_view caf_version() noexcept;

/// The newest wire format that the library speaks.
int wire_version() noexcept;

}  // namespace ferry
