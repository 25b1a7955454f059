#pragma once

#include "tests/gpu/cuda.hpp"

// Column tables as a dataframe library sends them: a description on the host, and each column's
// values, null mask and string offsets on the GPU.

namespace ferry::testing {

struct Column {
  std::size_t element_size = 8;
  bool has_nulls = false;
  bool is_text = false;
};

struct Table {
  const char* name;
  std::size_t rows;
  std::vector<Column> columns;

  [[nodiscard]] std::vector<Buffer> frames() const {
    std::vector<Buffer> all;
    all.push_back(Buffer::copy_of(name));
    for (const Column& column : columns) {
      all.push_back(Buffer::copy_of("column " + std::to_string(all.size())));
      all.push_back(gpu_pattern(rows * column.element_size, all.size()));
      if (column.has_nulls) all.push_back(gpu_pattern((rows + 7) / 8, all.size()));
      if (column.is_text) all.push_back(own_gpu_pattern((rows + 1) * 4, all.size()));
    }
    return all;
  }

  void check(const std::vector<Buffer>& arrived) const {
    const std::vector<Buffer> expected = frames();
    REQUIRE(arrived.size() == expected.size());
    for (std::size_t index = 0; index < expected.size(); ++index) {
      const Buffer want = ok(expected[index].copy_to(Device()));
      const Buffer have = ok(arrived[index].copy_to(Device()));
      CHECK((arrived[index].device() == expected[index].device() && have.text() == want.text()));
    }
  }
};

}  // namespace ferry::testing
