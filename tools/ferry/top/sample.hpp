#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

// One answer of a watched process, as docs/wire-format.md gives it. These functions throw
// `Sample::exception` if it has another form.

namespace ferry::tools::top {

using Sample = nlohmann::ordered_json;

/// Gives each worker that has answered, and each of its peers, its `rates` since `earlier`. They
/// are null where `earlier` does not say what the counters were.
void add_rates(Sample& sample, const Sample& earlier);

struct Screen {
  std::size_t rows;
  std::size_t columns;
};

/// A sample with rates as lines for people: all of it, or as much as leaves a row of `screen` free.
std::string render(const Sample& sample, std::optional<Screen> screen);

}  // namespace ferry::tools::top
