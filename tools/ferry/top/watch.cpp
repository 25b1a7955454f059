// `ferry top`: takes samples of another process, and prints them.

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "ferry/ferry.hpp"
#include "tools/ferry/commands.hpp"
#include "tools/ferry/dial.hpp"
#include "tools/ferry/table.hpp"
#include "tools/ferry/top/sample.hpp"

namespace ferry::tools {
namespace {

using top::Sample;

constexpr std::string_view observer_greeting = "ferry.top observer";
constexpr Tag sample_id = Tag("sample").in(Channel("ferry.top"));
constexpr int known_sample_version = 1;

std::chrono::nanoseconds from_seconds(double seconds) {
  return std::chrono::duration_cast<std::chrono::nanoseconds>(
      std::chrono::duration<double>(seconds));
}

Error explained(const Error& error) {
  switch (error.code()) {
    case Errc::not_found:
      return {
          Errc::refused,
          "that process has not opted in: start it with FERRY_TOP=on, or set its option \"top\""};
    case Errc::timed_out:
      return {Errc::timed_out,
              error.message() +
                  "; if the process runs, user code holds the worker that listens there. With "
                  "FERRY_TOP set to an address, it answers there all the same"};
    case Errc::peer_lost:
    case Errc::peer_closed: return error.within("the process has gone");
    default: return error;
  }
}

Result<Sample> take_sample(const Endpoint& process) {
  const auto answer = process.call(sample_id, Buffer()).wait();
  if (!answer) return explained(answer.error());
  // Copying or printing a value recurses through its levels.
  const auto limit_depth = [](int depth, Sample::parse_event_t, Sample&) { return depth < 16; };
  Sample sample = Sample::parse(answer->text(), limit_depth);
  if (sample.at("version") == known_sample_version) return sample;
  return Error(Errc::unsupported,
               "that process answers in a newer format; use its version of ferry");
}

/// Nothing if the output is no terminal that can be redrawn.
std::optional<top::Screen> screen_of_output() {
  const char* kind = std::getenv("TERM");
  if (::isatty(STDOUT_FILENO) == 0 || (kind != nullptr && std::string_view(kind) == "dumb"))
    return std::nullopt;
  winsize size{};
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0 || size.ws_col == 0)
    return top::Screen{24, 80};
  return top::Screen{size.ws_row, size.ws_col};
}

// No mode of the terminal is ever changed, so however the command ends, nothing needs restoring.
extern "C" void leave_screen(int /*signal*/) {
  ::_exit(::write(STDOUT_FILENO, "\n", 1) == 1 ? 0 : 1);
}

void print_sample(const Sample& sample, bool json) {
  constexpr std::string_view clear_screen = "\x1b[H\x1b[J";
  if (json) {
    std::cout << sample.dump(-1, ' ', true) << '\n';
  } else if (const auto screen = screen_of_output()) {
    std::cout << std::string(clear_screen) + top::render(sample, screen);
  } else {
    std::cout << top::render(sample, std::nullopt) << '\n';
  }
}

Result<void> watch_process(const Endpoint& process, const TopArguments& arguments,
                           std::size_t count) {
  FERRY_TRY(Sample earlier, take_sample(process));
  for (; count > 0; --count) {
    FERRY_TRY(process.worker().sleep(from_seconds(arguments.interval)).wait());
    FERRY_TRY(Sample sample, take_sample(process));
    top::add_rates(sample, earlier);
    print_sample(sample, arguments.json);
    if (!std::cout.flush()) return Error(Errc::system, "cannot write the output");
    earlier = std::move(sample);
  }
  return {};
}

}  // namespace

Result<void> run_top(const TopArguments& arguments) {
  const bool refreshes = !arguments.json && screen_of_output();
  if (refreshes) static_cast<void>(std::signal(SIGINT, leave_screen));
  const auto timeout = from_seconds(arguments.timeout);
  FERRY_TRY(const Context context, Context::create(config_to_dial()
                                                       .set("progress", "blocking")
                                                       .set("connect_timeout", timeout)
                                                       .set("call_timeout", timeout)));
  FERRY_TRY(const Worker worker, context.local_worker());
  auto process = dial_either(worker, arguments.address, observer_greeting);
  if (!process) return explained(process.error());
  Result<void> outcome;
  try {
    outcome =
        watch_process(*process, arguments, arguments.count.value_or(refreshes ? SIZE_MAX : 1));
  } catch (const Sample::exception& mistake) {
    outcome = Error(Errc::protocol_error,
                    fmt::format("the answer is malformed (JSON error {})", mistake.id));
  }
  // A close would wait for a worker that does not answer.
  std::move(*process).abort();
  if (outcome) return {};
  return Error(Errc::refused, outcome.error().message());
}

}  // namespace ferry::tools
