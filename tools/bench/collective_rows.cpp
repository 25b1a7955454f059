#include "tools/bench/collective_rows.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "tools/bench/pair.hpp"
#include "tools/process/process.hpp"

namespace ferry::bench {
namespace {

std::string ask_mpi_program(const std::string& question) {
  return tools::Process({program_beside("ferry-bench-mpi"), question}).read_line().value_or("");
}

double run_ferry_collective(const std::string& operation, const Case& test) {
  tools::Process run({program_beside("ferry"), "perf", operation, "--json", "--transport",
                      test.link == Link::shm ? "shm" : "tcp", "--size", std::to_string(test.size),
                      "--iters", std::to_string(test.iters), "--warmup",
                      std::to_string(test.warmup()), "--cpus",
                      fmt::format("{},{}", client_core, server_core)});
  const std::string output = run.read_rest();
  if (run.wait() != 0) throw std::runtime_error("ferry perf failed");
  return nlohmann::json::parse(output).at("latency_us").at("mean").get<double>() / 1e6;
}

// Open MPI 5 still knows its shared memory by version 4's name. The ranks pin themselves.
double run_mpi_collective(const std::string& operation, const Case& test) {
  const tools::Process::Options options{
      {"OMPI_MCA_pml=ob1",
       test.link == Link::shm ? "OMPI_MCA_btl=self,vader" : "OMPI_MCA_btl=self,tcp",
       "OMPI_MCA_btl_tcp_if_include=lo", "OMPI_MCA_oob_tcp_if_include=lo",
       "OMPI_MCA_mpi_yield_when_idle=0"}};
  tools::Process run(
      {ask_mpi_program("launcher"), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
       "--stdin", "none", "-n", "2", program_beside("ferry-bench-mpi"), operation,
       std::to_string(test.size), std::to_string(test.iters), std::to_string(test.warmup())},
      options);
  const std::string output = run.read_rest();
  if (run.wait() != 0) throw std::runtime_error("ferry-bench-mpi failed: " + output);
  return std::stod(output.substr(output.rfind('=') + 1));
}

Row collective_row(Link link, const std::string& operation, std::uint64_t size) {
  const bool shm = link == Link::shm;
  const std::uint64_t bytes = std::uint64_t{shm ? 1000U : 400U} << 20;
  const auto iters = std::clamp<std::uint64_t>(bytes / size, 10, shm ? 300'000 : 15'000);
  return {fmt::format("collective, {}, {}, {}", operation, name_of(link), size_text(size)),
          {link, Pattern::one_by_one, size, iters},
          {{"Open MPI", [=](const Case& test) { return run_mpi_collective(operation, test); }}},
          {"Ferry", [=](const Case& test) { return run_ferry_collective(operation, test); }}};
}

}  // namespace

std::vector<Row> collective_rows() {
  std::vector<Row> all;
  for (const std::string operation : {"allreduce", "broadcast", "alltoall"}) {
    for (const Link link : {Link::shm, Link::tcp}) {
      all.push_back(collective_row(link, operation, 8));
      all.push_back(collective_row(link, operation, 1 << 20));
      if (operation == "allreduce") all.push_back(collective_row(link, operation, 64 << 20));
    }
  }
  return all;
}

std::string open_mpi_version() {
  constexpr std::string_view name = "Open MPI v";
  const std::string library = ask_mpi_program("version");
  if (!library.starts_with(name)) return "";
  return library.substr(name.size(), library.find(',') - name.size());
}

}  // namespace ferry::bench
