#define DOCTEST_CONFIG_IMPLEMENT
#include <malloc.h>
#include <unistd.h>

#include <cstring>
#include <iostream>

#include "tests/support/testing.hpp"

namespace ferry::testing {
namespace {

/// SIGALRM ends a test that hangs, and with it the processes that it started.
constexpr unsigned deadline_seconds = 100;

constexpr std::string_view routine_flag = "--routine";
bool in_routine = false;

struct Deadline : doctest::IReporter {
  explicit Deadline(const doctest::ContextOptions& /*options*/) {}
  void test_case_start(const doctest::TestCaseData& /*test*/) override {
    ::alarm(deadline_seconds);
  }
  void report_query(const doctest::QueryData& /*query*/) override {}
  void test_run_start() override {}
  void test_run_end(const doctest::TestRunStats& /*stats*/) override {}
  void test_case_reenter(const doctest::TestCaseData& test) override { test_case_start(test); }
  void test_case_end(const doctest::CurrentTestCaseStats& /*stats*/) override {}
  void test_case_exception(const doctest::TestCaseException& /*exception*/) override {}
  void subcase_start(const doctest::SubcaseSignature& /*subcase*/) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData& /*assertion*/) override {}
  void log_message(const doctest::MessageData& /*message*/) override {}
  void test_case_skipped(const doctest::TestCaseData& /*test*/) override {}
};
DOCTEST_REGISTER_LISTENER("deadline", 0, Deadline);

std::uintptr_t landmark() { return reinterpret_cast<std::uintptr_t>(&skip); }

std::uint64_t pattern_word(std::uint64_t seed, std::size_t offset) {
  return (seed * 0x9e3779b97f4a7c15 + offset + 1) * 0xd6e8feb86659fd93;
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

void skip(const std::string& why) { std::cout << "SKIPPED: " << why << '\n'; }

void check_mentions(std::string_view text, std::string_view part, const char* file, int line) {
  if (text.find(part) != std::string_view::npos) return;
  fail_test('"' + std::string(text) + "\" does not mention \"" + std::string(part) + '"', file,
            line);
}

Buffer pattern(std::size_t size, std::uint64_t seed) {
  Buffer buffer = ok(Buffer::allocate(size));
  std::byte* bytes = buffer.bytes().data();
  for (std::size_t offset = 0; offset < size; offset += sizeof seed) {
    const std::uint64_t word = pattern_word(seed, offset);
    std::memcpy(bytes + offset, &word, size - offset < sizeof word ? size - offset : sizeof word);
  }
  return buffer;
}

bool has_pattern(std::span<const std::byte> bytes, std::size_t size, std::uint64_t seed) {
  if (bytes.size() != size) return false;
  const Buffer expected = pattern(size, seed);
  return size == 0 || std::memcmp(bytes.data(), expected.bytes().data(), size) == 0;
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

Outcome run(std::vector<std::string> command, std::vector<std::string> environment) {
  Process process(std::move(command), {std::move(environment), true});
  std::string output = process.read_rest();
  return {process.wait(), std::move(output)};
}

}  // namespace ferry::testing

// PMIx 4.2 does not free all that it allocates.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() { return "leak:libpmix.so"; }

int main(int argc, char** argv) {
  using namespace ferry::testing;
  doctest::Context tests(argc, argv);
  if (argc < 3 || argv[1] != routine_flag) return tests.run();
  in_routine = true;
  if (const char* device = std::getenv("TEST_VERBS_PEER_DEVICE"))
    ::setenv("FERRY_VERBS_DEVICE", device, 1);
  tests.setAsDefaultForAssertsOutOfTestCases();
  tests.setAssertHandler(on_failed_assertion);
  reinterpret_cast<Routine>(decode_function(argv[2]))({argv + 3, argv + argc});
  return 0;
}
