#define DOCTEST_CONFIG_IMPLEMENT
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <iostream>
#include <utility>

#include "tests/support/testing.hpp"

namespace ferry::testing {
namespace {

/// SIGALRM ends a test that hangs, and with it the processes that it started.
constexpr unsigned deadline_seconds = 100;

constexpr std::string_view routine_flag = "--routine";
bool in_routine = false;

/// SKIP_RETURN_CODE in tests/CMakeLists.txt.
constexpr int skipped_status = 77;

int cases_run = 0;
int cases_skipped = 0;
bool case_is_skipped = false;

/// Gives each case its deadline, and counts the cases.
struct CaseListener : doctest::IReporter {
  explicit CaseListener(const doctest::ContextOptions& /*options*/) {}
  void test_case_start(const doctest::TestCaseData& /*test*/) override {
    ::alarm(deadline_seconds);
  }
  void report_query(const doctest::QueryData& /*query*/) override {}
  void test_run_start() override {}
  void test_run_end(const doctest::TestRunStats& /*stats*/) override {}
  void test_case_reenter(const doctest::TestCaseData& test) override { test_case_start(test); }
  void test_case_end(const doctest::CurrentTestCaseStats& /*stats*/) override {
    ++cases_run;
    if (std::exchange(case_is_skipped, false)) ++cases_skipped;
  }
  void test_case_exception(const doctest::TestCaseException& /*exception*/) override {}
  void subcase_start(const doctest::SubcaseSignature& /*subcase*/) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData& /*assertion*/) override {}
  void log_message(const doctest::MessageData& /*message*/) override {}
  void test_case_skipped(const doctest::TestCaseData& /*test*/) override {}
};
DOCTEST_REGISTER_LISTENER("cases", 0, CaseListener);

/// Unlike doctest, this takes a filter that matches nothing for a failure.
int run_cases(doctest::Context& tests) {
  const int status = tests.run();
  if (status != 0 || tests.shouldExit()) return status;
  if (cases_run == 0) {
    std::cerr << "no test case matches the filters\n";
    return 1;
  }
  return cases_skipped == cases_run ? skipped_status : 0;
}

std::uintptr_t landmark() { return reinterpret_cast<std::uintptr_t>(&skip); }

std::uint64_t pattern_word(std::uint64_t seed, std::size_t offset) {
  return (seed * 0x9e3779b97f4a7c15 + offset + 1) * 0xd6e8feb86659fd93;
}

/// Writes the part of a pattern that begins at `start`, which is a multiple of eight.
void write_pattern(std::span<std::byte> bytes, std::uint64_t seed, std::size_t start) {
  std::size_t offset = 0;
  for (; offset + sizeof seed <= bytes.size(); offset += sizeof seed) {
    const std::uint64_t word = pattern_word(seed, start + offset);
    std::memcpy(&bytes[offset], &word, sizeof word);
  }
  const std::uint64_t last = pattern_word(seed, start + offset);
  if (offset < bytes.size()) std::memcpy(&bytes[offset], &last, bytes.size() - offset);
}

void on_failed_assertion(const doctest::AssertData& assertion) {
  fail_test(std::string(assertion.m_expr) + " is " + assertion.m_decomp.c_str(), assertion.m_file,
            assertion.m_line);
}

}  // namespace

void fail_test(const std::string& why, const char* file, int line) {
  if (!in_routine) DOCTEST_ADD_FAIL_AT(file, line, why);
  std::cerr << file << ':' << line << ": in another process: " << why << '\n';
  ::_exit(1);
}

void skip(const std::string& why) {
  case_is_skipped = true;
  std::cout << "SKIPPED: " << why << '\n';
}

void check_mentions(std::string_view text, std::string_view part, const char* file, int line) {
  if (text.find(part) != std::string_view::npos) return;
  fail_test('"' + std::string(text) + "\" does not mention \"" + std::string(part) + '"', file,
            line);
}

Buffer pattern(std::size_t size, std::uint64_t seed) {
  Buffer buffer = ok(Buffer::allocate(size));
  write_pattern(buffer.bytes(), seed, 0);
  return buffer;
}

bool has_pattern(std::span<const std::byte> bytes, std::size_t size, std::uint64_t seed) {
  if (bytes.size() != size) return false;
  std::array<std::byte, 4 * kib> block;
  for (std::size_t start = 0; start < size; start += block.size()) {
    const auto expected = std::span(block).first(std::min(block.size(), size - start));
    write_pattern(expected, seed, start);
    if (std::memcmp(&bytes[start], expected.data(), expected.size()) != 0) return false;
  }
  return true;
}

std::size_t heap_in_use() {
  const auto heap = ::mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

// Functions keep their distance from each other wherever the program is loaded.
std::string encode_function(void (*function)()) {
  return std::to_string(reinterpret_cast<std::uintptr_t>(function) - landmark());
}

void (*decode_function(const std::string& text))() {
  return std::bit_cast<void (*)()>(landmark() + static_cast<std::uintptr_t>(std::stoull(text)));
}

std::vector<std::string> command_for(Routine routine, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), {tools::own_program(), std::string(routine_flag),
                                       encode_function(reinterpret_cast<void (*)()>(routine))});
  return arguments;
}

}  // namespace ferry::testing

// PMIx 4.2 does not free all that it allocates.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() { return "leak:libpmix.so"; }

int main(int argc, char** argv) {
  using namespace ferry::testing;
  doctest::Context tests(argc, argv);
  if (argc < 3 || argv[1] != routine_flag) return run_cases(tests);
  in_routine = true;
  if (const char* device = std::getenv("TEST_VERBS_PEER_DEVICE"))
    ::setenv("FERRY_VERBS_DEVICE", device, 1);
  tests.setAsDefaultForAssertsOutOfTestCases();
  tests.setAssertHandler(on_failed_assertion);
  reinterpret_cast<Routine>(decode_function(argv[2]))({argv + 3, argv + argc});
  return 0;
}
