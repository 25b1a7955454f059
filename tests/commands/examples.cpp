#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "tests/commands/programs.hpp"

namespace ferry::testing {
namespace {

std::string contents_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(std::filesystem::path(SOURCE_DIR) / path).rdbuf();
  return text.str();
}

std::filesystem::directory_iterator files_in(const char* folder) {
  return std::filesystem::directory_iterator(std::filesystem::path(SOURCE_DIR) / folder);
}

std::string without_spaces(std::string text) {
  std::erase_if(text, [](char letter) { return letter == ' ' || letter == '\n'; });
  return text;
}

Outcome count_lines_of(const std::string& text, const std::string& transport) {
  const auto path =
      std::filesystem::temp_directory_path() / ("ferry lines " + std::to_string(::getpid()));
  std::ofstream(path, std::ios::binary) << text;
  Outcome outcome = run(program("line_count", {path}), {"FERRY_TRANSPORTS=" + transport});
  std::filesystem::remove(path);
  CHECK(outcome.status == 0);
  check_mentions(outcome.output, "lines " + std::to_string(std::ranges::count(text, '\n')) +
                                     " bytes " + std::to_string(text.size()) + "\ntransport " +
                                     transport);
  return outcome;
}

}  // namespace

TEST_CASE("all the code in the docs is in a file that is compiled") {
  std::string compiled;
  for (const char* folder :
       {"examples", "examples/tutorial", "tests/docs", "tests/reference/kernels"}) {
    for (const auto& file : files_in(folder))
      compiled += file.is_regular_file() ? without_spaces(contents_of(file.path())) : "";
  }
  std::vector<std::filesystem::path> pages{"README.md"};
  pages.insert(pages.end(), files_in("docs"), {});
  int blocks = 0;
  for (const auto& page : pages) {
    const std::string text = contents_of(page);
    for (auto start = text.find("```cpp"); start != std::string::npos;
         start = text.find("```cpp", start)) {
      start += 6;
      const std::string code = text.substr(start, text.find("```", start) - start);
      INFO(page, code);
      CHECK(compiled.find(without_spaces(code)) != std::string::npos);
      ++blocks;
    }
  }
  CHECK(blocks > 10);
}

TEST_CASE("file_transfer copies a file and names one that it cannot read") {
  const auto copy =
      std::filesystem::temp_directory_path() / ("ferry copy " + std::to_string(::getpid()));
  Process receiver(program("file_transfer", {"receive", "127.0.0.1:0", copy}));
  const std::string line = receiver.read_line().value_or("");
  const std::string address = line.substr(line.rfind(' ') + 1);
  const Outcome missing = run(program("file_transfer", {"send", address, "/no/such/file"}));
  CHECK(missing.status == 1);
  check_mentions(missing.output, "/no/such/file: No such file");
  const Outcome sent = run({"script", "-qec", R"("$PROGRAM" send "$ADDRESS" "$FILE")", "/dev/null"},
                           {"PROGRAM=" + program("file_transfer")[0], "ADDRESS=" + address,
                            "FILE=" + tools::own_program()});
  CHECK(sent.status == 0);
  check_mentions(sent.output, "##] 100%");
  CHECK(receiver.wait() == 0);
  CHECK((contents_of(copy) == contents_of(tools::own_program())));
  std::filesystem::remove(copy);
}

TEST_CASE("an Asio loop drives a local worker") {
  if (!std::filesystem::exists(program("asio_loop")[0])) return skip("Asio is not installed");
  CHECK(output_of(program("asio_loop")) == "tick from Asio's timer\n");
}

TEST_CASE("the short examples run") {
  CHECK(output_of(program("rpc_server")) == "colour: blue\nsize: not_found\n");
  CHECK(output_of(program("key_value")) == "colour: blue\nsize: no such key\n");
  CHECK(output_of(program("own_system")) == "2 4\n");
  CHECK(output_of(program("hello")) == "hello over shm\n");
  CHECK(output_of(program("actor_echo")) == "hello, actor\n");
}

TEST_CASE("four processes shuffle every key to its owner") {
  for (const std::string transport : {"shm", "tcp"}) {
    const Outcome outcome = run(program("shuffle"), {"FERRY_TRANSPORTS=" + transport});
    CHECK(outcome.status == 0);
    CHECK(outcome.output == "4000000 keys reached their owners among 4 ranks\n");
  }
}

TEST_CASE("four processes train the model that one process does") {
  for (const std::string transport : {"shm", "tcp"}) {
    const Outcome outcome = run(program("data_parallel"), {"FERRY_TRANSPORTS=" + transport});
    CHECK(outcome.status == 0);
    check_mentions(outcome.output, "4 ranks match one process");
  }
}

TEST_CASE("the work farm finishes every job although its workers are killed") {
  for (const std::string transport : {"shm", "tcp"}) {
    const Outcome outcome = run(program("work_farm"), {"FERRY_TRANSPORTS=" + transport});
    CHECK(outcome.status == 0);
    check_mentions(outcome.output, "148933 primes in 200 jobs, with 5 workers killed");
    check_mentions(outcome.output, "restarting worker");
  }
}

TEST_CASE("the order service moves when its node is killed and keeps what it has answered") {
  for (const std::string transport : {"shm", "tcp"}) {
    const Outcome outcome = run(program("order_service"), {"FERRY_TRANSPORTS=" + transport});
    INFO(outcome.output);
    CHECK(outcome.status == 0);
    check_mentions(outcome.output, "members: front host-1 host-2 store\n");
    const bool first_killed = outcome.output.find("killing host-1") != std::string::npos;
    check_mentions(outcome.output, first_killed ? "again on host-2" : "again on host-1");
    check_mentions(outcome.output, "no answered request was lost: the new service has all 2000");
    check_mentions(outcome.output, "the topic carried all 2000 in order");
  }
}

TEST_CASE("the inference service frees what is cancelled, and survives kills") {
  for (const std::string transport : {"shm", "tcp"}) {
    const Outcome outcome = run(program("inference"), {"FERRY_TRANSPORTS=" + transport});
    INFO(outcome.output);
    CHECK(outcome.status == 0);
    for (const char* line : {"32 answers at once are right", "a dropped stream has freed",
                             "passed its deadline", "went on at the other", "a restarted prefill"})
      check_mentions(outcome.output, line);
  }
}

TEST_CASE("the docs list every option with its default") {
  const std::string page = contents_of("docs/configuration.md");
  const std::string info = output_of(program("ferry", {"info"}));
  std::istringstream lines(info.substr(info.find("Config")));
  std::string line;
  std::getline(lines, line);
  while (std::getline(lines, line)) {
    const auto field = [&line](std::size_t start) {
      return line.substr(start, line.find("  ", start) - start);
    };
    check_mentions(page, "| `" + field(2) + "` | " + field(27) + " |");
  }
}

TEST_CASE("line_count agrees with a direct count although a worker is killed") {
  std::string large;
  for (int line = 0; large.size() < 20 * mib; ++line)
    large += std::string(static_cast<std::size_t>(line % 97), 'x') + "\r\n";
  for (const char* transport : {"shm", "tcp"}) {
    check_mentions(count_lines_of(large, transport).output, "unfinished chunks go to the others");
    for (const std::string& text : {std::string(), std::string("\n"), std::string("no line end"),
                                    std::string(999, '\0') + "\n\xff"}) {
      count_lines_of(text, transport);
    }
  }
}

TEST_CASE("line_count names a file that it cannot read") {
  for (const std::string path : {"/no/such/file", "/"}) {
    const Outcome outcome = run(program("line_count", {path}));
    CHECK(outcome.status == 1);
    CHECK(outcome.output.starts_with("line_count: cannot read " + path + ": "));
  }
}

}  // namespace ferry::testing
