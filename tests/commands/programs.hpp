#pragma once

#include <filesystem>

#include "tests/support/testing.hpp"

namespace ferry::testing {

/// A command line for a program that was built beside the tests.
inline std::vector<std::string> program(const std::string& name,
                                        std::vector<std::string> arguments = {}) {
  arguments.insert(arguments.begin(),
                   std::filesystem::path(tools::own_program()).replace_filename(name));
  return arguments;
}

}  // namespace ferry::testing
