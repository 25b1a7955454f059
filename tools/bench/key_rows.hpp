#pragma once

#include "tools/bench/rows.hpp"

namespace ferry::bench {

/// A key for each request, beside the same requests under one key. Their time is that of a request.
std::vector<Row> key_rows();

}  // namespace ferry::bench
