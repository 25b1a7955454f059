#pragma once

#include <string>

#include "core/config/settings.hpp"
#include "ferry/group.hpp"
#include "services/group/start/meeting.hpp"

// Reads the variables that launchers set.

namespace ferry::detail {

/// Trimmed. Empty if it is not set.
std::string launcher_variable(const char* name);
Result<int> launcher_number(const char* name, int least, int most);

/// Where the ranks meet, or nothing if they are to meet through PMIx.
Result<std::optional<Meeting>> read_meeting(const Settings& settings, const GroupOptions& options);

}  // namespace ferry::detail
