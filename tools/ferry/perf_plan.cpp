#include "tools/ferry/perf_plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <sstream>

namespace ferry::tools {
namespace {

constexpr std::array<std::string_view, 11> test_names{"tag-lat",  "tag-bw",   "am-lat", "am-bw",
                                                      "put-lat",  "put-bw",   "get-bw", "actor-lat",
                                                      "actor-bw", "call-lat", "call-bw"};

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

Result<void> read_cores(std::string text, Plan& plan) {
  std::ranges::replace(text, ',', ' ');
  std::istringstream words(text);
  std::string extra;
  if ((words >> plan.client_core >> plan.server_core) && !(words >> extra) &&
      plan.client_core >= 0 && plan.server_core >= 0) {
    return {};
  }
  return bad("--cpus takes two core numbers, such as 0,1");
}

/// Enough for a steady figure, in a second or so.
std::uint64_t default_iters(const Plan& plan) {
  const std::uint64_t most = is_ping_pong(plan.test) ? 100'000 : 2'000'000;
  return std::clamp<std::uint64_t>((std::uint64_t{2} << 30) / (plan.size + 1), 4, most);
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
  FERRY_TRY(plan.window, read_count("--window", arguments.window));
  if (arguments.cpus) FERRY_TRY(read_cores(*arguments.cpus, plan));
  FERRY_TRY(plan.size, read_size("--size", arguments.size.value_or("8")));
  std::vector<Plan> plans;
  do {
    FERRY_TRY(read_counts(arguments, plan));
    FERRY_TRY(check(plan));
    plans.push_back(plan);
    plan.size *= 4;
  } while (!arguments.size && plan.size <= largest_swept);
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
