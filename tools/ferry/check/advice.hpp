#pragma once

#include <string>

#include "tools/ferry/check/checks.hpp"

namespace ferry::tools::checking {

/// What to change, for a check that has failed or has left its path for that reason.
std::string advice_for(const Check& check, std::string_view reason, bool is_only_slow);

}  // namespace ferry::tools::checking
