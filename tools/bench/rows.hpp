#pragma once

#include <functional>
#include <vector>

#include "tools/bench/contenders.hpp"

namespace ferry::bench {

struct Contender {
  std::string name;
  std::function<double(const Case&)> run;

  /// For a contender that is so much slower that it would take too long otherwise.
  std::uint64_t fewer_iters = 1;
};

struct Row {
  std::string name;
  Case test;
  std::vector<Contender> peers;
  Contender subject = {"Ferry", [](const Case& plain) { return run_ferry(plain); }};
};

std::vector<Row> table_rows();

/// Latency and bandwidth beside UCX, at each size on both links.
std::vector<Row> sweep_rows();

std::string name_of(Link link);
std::string name_of(Loop loop, std::uint64_t size = 8);
std::string size_text(std::uint64_t size);

}  // namespace ferry::bench
