// The loops of `ferry perf allreduce|broadcast|alltoall` for two ranks, on MPI's C API. MPI's
// default error handler ends the job if a call fails.

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "tools/bench/contenders.hpp"
#include "tools/process/process.hpp"

namespace {

constexpr std::size_t ranks = 2;
constexpr unsigned seconds_allowed = 120;

enum class Operation : std::uint8_t { allreduce, broadcast, alltoall };

Operation operation_named(const std::string& name) {
  if (name == "allreduce") return Operation::allreduce;
  if (name == "broadcast") return Operation::broadcast;
  if (name == "alltoall") return Operation::alltoall;
  throw std::runtime_error("there is no operation " + name);
}

/// As in Ferry's loop, each result is the next operation's input, and the root moves on each time.
class Loop {
 public:
  Loop(Operation operation, std::size_t size, int rank, bool in_place)
      : operation_(operation),
        count_(static_cast<int>(size / sizeof(float))),
        rank_(rank),
        in_place_(in_place),
        data_(size / sizeof(float) * (operation == Operation::alltoall ? ranks : 1)),
        other_(in_place ? 0 : data_.size()) {}

  /// Runs one operation on known data, and leaves zeros.
  void check() {
    std::ranges::fill(data_, static_cast<float>(rank_ + 1));
    run(0);
    for (std::size_t index = 0; index < data_.size(); ++index) {
      const std::size_t sender = index / static_cast<std::size_t>(count_);
      const std::size_t expected = operation_ == Operation::allreduce ? 3 : sender + 1;
      if (data_[index] != static_cast<float>(expected)) throw std::runtime_error("a wrong result");
    }
    std::ranges::fill(data_, 0.0F);
  }

  /// The seconds that the slowest rank takes for that many operations.
  double time(std::uint64_t count) {
    MPI_Barrier(MPI_COMM_WORLD);
    const auto start = std::chrono::steady_clock::now();
    for (std::uint64_t number = 0; number < count; ++number) run(number);
    double seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
  }

 private:
  void run(std::uint64_t number) {
    if (!in_place_) data_.swap(other_);
    const void* input = in_place_ ? MPI_IN_PLACE : other_.data();
    if (operation_ == Operation::allreduce) {
      MPI_Allreduce(input, data_.data(), count_, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    } else if (operation_ == Operation::alltoall) {
      MPI_Alltoall(input, count_, MPI_FLOAT, data_.data(), count_, MPI_FLOAT, MPI_COMM_WORLD);
    } else {
      MPI_Bcast(data_.data(), count_, MPI_FLOAT, static_cast<int>(number % ranks), MPI_COMM_WORLD);
    }
  }

  Operation operation_;
  int count_;
  int rank_;
  bool in_place_;
  std::vector<float> data_;
  std::vector<float> other_;
};

/// Prints the seconds for one operation: in place or with two buffers, whichever is faster.
void measure(Operation operation, std::size_t size, std::uint64_t iters, std::uint64_t warmup) {
  ::alarm(seconds_allowed);
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (!ferry::tools::pin_to_core(rank == 0 ? ferry::bench::client_core : ferry::bench::server_core))
    throw std::runtime_error("the benchmark needs cores 0 and 1");
  const auto seconds_for_each = [&](bool in_place) {
    Loop loop(operation, size, rank, in_place);
    loop.check();
    loop.time(warmup);
    const double seconds = loop.time(iters);
    loop.check();
    return seconds / static_cast<double>(iters);
  };
  double best = seconds_for_each(true);
  if (operation != Operation::broadcast) best = std::min(best, seconds_for_each(false));
  if (rank == 0) std::cout << "seconds=" << best << '\n';
  MPI_Finalize();
}

void run(const std::vector<std::string>& arguments) {
  if (arguments.size() == 1 && arguments[0] == "launcher") {
    std::cout << MPI_LAUNCHER << '\n';
  } else if (arguments.size() == 1 && arguments[0] == "version") {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> version{};
    int length = 0;
    MPI_Get_library_version(version.data(), &length);
    std::cout << version.data() << '\n';
  } else if (arguments.size() == 4) {
    measure(operation_named(arguments[0]), std::stoul(arguments[1]), std::stoul(arguments[2]),
            std::stoul(arguments[3]));
  } else {
    throw std::runtime_error("give launcher, version, or OPERATION SIZE ITERS WARMUP");
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& failure) {
    std::cerr << "ferry-bench-mpi: " << failure.what() << '\n';
    return 1;
  }
}
