#include "tools/ferry/perf_plan.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <sstream>

namespace ferry::tools {
namespace {

constexpr std::array<std::string_view, 14> test_names{
    "tag-lat",   "tag-bw",   "am-lat",   "am-bw",   "put-lat",   "put-bw",    "get-bw",
    "actor-lat", "actor-bw", "call-lat", "call-bw", "allreduce", "broadcast", "alltoall"};

constexpr std::uint64_t largest_swept = 8 << 20;

template <class... Args>
Error bad(fmt::format_string<Args...> sentence, Args&&... args) {
  return {Errc::invalid_argument, fmt::format(sentence, std::forward<Args>(args)...)};
}

std::string plain(std::string word) {
  std::erase_if(word, [](unsigned char letter) { return std::isspace(letter) != 0; });
  for (char& letter : word) {
    letter =
        letter == '_' ? '-' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return word;
}

Result<std::uint64_t> read_size(std::string_view option, const std::string& text) {
  auto size = parse_size(text);
  return size ? std::move(size) : size.error().within(option);
}

/// Unlike a size, "10k" messages are ten thousand.
Result<std::uint64_t> read_count(std::string_view option, const std::string& text) {
  std::string number = plain(text);
  if (number.ends_with('k')) number.replace(number.size() - 1, 1, "e3");
  if (number.ends_with('m')) number.replace(number.size() - 1, 1, "e6");
  const auto count = parse_size(number);
  if (count && std::isdigit(static_cast<unsigned char>(number.back())) != 0) return *count;
  return bad("{}: \"{}\" is not a count such as 1000, 10k or 1e6", option, text);
}

/// What all ranks of a collective hold at once: their data, and as much again that arrives.
std::uint64_t memory_of_ranks(const Plan& plan) {
  return 2 * plan.size * plan.ranks * (plan.test == PerfTest::alltoall ? plan.ranks : 1U);
}

std::uint64_t memory_of_host() {
  return static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
}

Result<void> read_pair_options(const PerfArguments& arguments, Plan& plan) {
  if (arguments.ranks) return bad("--ranks is for allreduce, broadcast and alltoall");
  if (!arguments.cpus) return {};
  FERRY_TRY(const auto cores, read_cores(*arguments.cpus, 2));
  plan.client_core = cores[0];
  plan.server_core = cores[1];
  return {};
}

Result<void> read_collective_options(const PerfArguments& arguments, Plan& plan) {
  if (arguments.connect)
    return bad("--connect is not for {}, which starts its own ranks", name_of(plan.test));
  if (arguments.window)
    return bad("--window is not for {}, which runs one operation at a time", name_of(plan.test));
  if (plan.cuda != 0 && plan.test == PerfTest::allreduce)
    return bad("--memory cuda is not for allreduce: Ferry reduces only host memory");
  const std::string text = arguments.ranks.value_or("2");
  const auto ranks = read_count("--ranks", text);
  if (!ranks || *ranks < 2 || *ranks > most_ranks)
    return bad("--ranks: \"{}\" is not a number from 2 to {}", text, most_ranks);
  plan.ranks = static_cast<std::uint16_t>(*ranks);
  return {};
}

Result<void> check_collective_size(const Plan& plan) {
  if (plan.test == PerfTest::allreduce && plan.size % sizeof(float) != 0)
    return bad("--size {}: allreduce sums floats, so it takes a multiple of 4 bytes", plan.size);
  if (memory_of_ranks(plan) > memory_of_host()) {
    return bad("--size {}: {} among {} ranks needs {} MiB, and this host has {} MiB", plan.size,
               name_of(plan.test), plan.ranks, memory_of_ranks(plan) >> 20, memory_of_host() >> 20);
  }
  return {};
}

/// Enough for a steady figure, in a second or so.
std::uint64_t default_iters(const Plan& plan) {
  const bool collective = is_collective(plan.test);
  const std::uint64_t most = is_ping_pong(plan.test) || collective ? 100'000 : 2'000'000;
  const std::uint64_t for_two = std::min((std::uint64_t{2} << 30) / (plan.size + 1), most);
  const std::uint64_t pairs = collective ? plan.ranks * (plan.ranks - 1U) / 2 : 1;
  return std::max<std::uint64_t>(for_two / pairs, 4);
}

/// A count that suits 8 bytes would take hours for the largest size, so a sweep has a ceiling.
Result<void> read_counts(const PerfArguments& arguments, Plan& plan) {
  const std::uint64_t usual = default_iters(plan);
  const auto limited = [&](std::uint64_t count) {
    return arguments.size ? count : std::min(count, usual / 4);
  };
  FERRY_TRY(plan.iters,
            read_count("--iters", arguments.iters.value_or(std::to_string(usual))).map(limited));
  FERRY_TRY(plan.warmup,
            read_count("--warmup", arguments.warmup.value_or(std::to_string(plan.iters / 10)))
                .map(limited));
  return {};
}

}  // namespace

std::string_view name_of(PerfTest test) { return test_names.at(static_cast<std::size_t>(test)); }

Result<std::vector<std::int16_t>> read_cores(std::string text, std::size_t count) {
  std::ranges::replace(text, ',', ' ');
  std::istringstream words(text);
  std::vector<std::int16_t> cores(count);
  const auto read = [&words](std::int16_t& core) { return (words >> core) && core >= 0; };
  std::string extra;
  if (std::ranges::all_of(cores, read) && !(words >> extra)) return cores;
  if (count == 2) return bad("--cpus takes two core numbers, such as 0,1");
  return bad("--cpus takes a core number for each of the {} ranks, with commas between", count);
}

Result<std::vector<Plan>> make_plans(const PerfArguments& arguments) {
  if (arguments.test.empty())
    return bad("name a test ({}), or use --listen", fmt::join(test_names, ", "));
  const auto* test = std::ranges::find(test_names, plain(arguments.test));
  if (test == test_names.end())
    return bad("unknown test \"{}\"; the tests are {}", arguments.test,
               fmt::join(test_names, ", "));
  const std::string memory = plain(arguments.memory);
  if (memory != "heap" && memory != "pool" && memory != "cuda")
    return bad("--memory {}: the kinds are heap, pool and cuda", arguments.memory);
  Plan plan;
  plan.test = static_cast<PerfTest>(test - test_names.begin());
  plan.pool = memory == "pool" ? 1 : 0;
  plan.cuda = memory == "cuda" ? 1 : 0;
  plan.scheduled = arguments.scheduled ? 1 : 0;
  plan.verify = arguments.verify ? 1 : 0;
  FERRY_TRY(plan.window, read_count("--window", arguments.window.value_or("32")));
  FERRY_TRY(is_collective(plan.test) ? read_collective_options(arguments, plan)
                                     : read_pair_options(arguments, plan));
  FERRY_TRY(plan.size, read_size("--size", arguments.size.value_or("8")));
  std::vector<Plan> plans;
  do {
    FERRY_TRY(read_counts(arguments, plan));
    FERRY_TRY(check(plan));
    plans.push_back(plan);
    plan.size *= 4;
  } while (!arguments.size && plan.size <= largest_swept &&
           memory_of_ranks(plan) <= memory_of_host() / 4);
  return plans;
}

Result<void> check(const Plan& plan) {
  if (static_cast<std::size_t>(plan.test) >= test_names.size() ||
      plan.progress > IdleMode::blocking) {
    return bad("this server does not know that test");
  }
  if (plan.pool != 0 && is_between_actors(plan.test))
    return bad("--memory pool is not for the actor tests");
  if (plan.scheduled != 0 && !is_between_actors(plan.test))
    return bad("--scheduled is for the actor tests");
  if (plan.size > std::uint64_t{8} << 30) return bad("--size is at most 8 GiB");
  if (is_collective(plan.test)) FERRY_TRY(check_collective_size(plan));
  if (plan.iters == 0) return bad("--iters is at least 1");
  if (plan.window == 0 || plan.window > 65536) return bad("--window is from 1 to 65536");
  if (plan.cuda != 0) FERRY_TRY(gpu_names());
  return {};
}

Config config_from(const PerfArguments& arguments) {
  Config config;
  if (arguments.transport) config.set("transports", *arguments.transport);
  if (arguments.progress) config.set("progress", *arguments.progress);
  return config;
}

IdleMode idle_mode_of(const Context& context) {
  const auto settings = context.settings();
  const std::string& mode = std::ranges::find(settings, "progress", &Setting::name)->value;
  if (mode == "polling") return IdleMode::polling;
  return mode == "blocking" ? IdleMode::blocking : IdleMode::adaptive;
}

}  // namespace ferry::tools
