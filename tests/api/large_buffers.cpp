#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "tests/support/pair.hpp"

// Under AddressSanitizer, freed buffers are not kept.
#ifndef FERRY_NO_BLOCK_CACHE

namespace ferry::testing {
namespace {

long page_faults() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

std::vector<Buffer> copies_of(const Buffer& original, std::size_t count) {
  std::vector<Buffer> copies(count);
  for (Buffer& copy : copies) copy = Buffer::copy_of(original.bytes());
  return copies;
}

}  // namespace

TEST_CASE("large receives reuse the memory of buffers that another thread has dropped") {
  constexpr std::size_t batch = 16;
  const Node node(each_link());
  const Loopback link(node.worker);
  const Bytes payload = pattern(mib).freeze();
  const auto faults_in_a_batch = [&] {
    const long before = page_faults();
    std::vector<Message> held;
    while (held.size() < batch) {
      link.client.send(1, payload).detach();
      held.push_back(ok(link.server.recv(1)));
    }
    CHECK(has_pattern(held.back(), mib));
    return page_faults() - before;
  };
  faults_in_a_batch();
  // On a busy machine, the memory can lie unused for long enough to be given back.
  long faults = faults_in_a_batch();
  for (int again = 0; again < 4 && faults >= 256; ++again) faults = faults_in_a_batch();
  CHECK(faults < 256);
}

TEST_CASE("the memory of dropped buffers is bounded, and goes back when it is not used") {
  const Node node;
  const Buffer original = pattern(mib);
  const std::size_t before = heap_in_use();
  std::thread([&original] { copies_of(original, 100); }).join();
  CHECK(heap_in_use() < before + 65 * mib);
  // No event tells of it.
  while (heap_in_use() > before + mib) ::usleep(50'000);
}

TEST_CASE("the memory of dropped buffers goes back with the last context") {
  // The first context has CAF 1.1 make a table of types, which has 6 MB and stays.
  static_cast<void>(Node());
  const Buffer original = pattern(mib);
  const std::size_t before = heap_in_use();
  {
    const Node node;
    copies_of(original, 16);
  }
  copies_of(original, 16);
  CHECK(heap_in_use() < before + 4 * mib);
}

TEST_CASE("a forked child keeps none of the memory of dropped buffers") {
  const Node node;
  const Buffer original = pattern(mib);
  const std::size_t before = heap_in_use();
  std::vector<Buffer> inherited = copies_of(original, 16);
  copies_of(original, 16);
  const pid_t child = ::fork();
  if (child == 0) {
    inherited.clear();
    copies_of(original, 16);
    ::_exit(heap_in_use() < before + 4 * mib ? 0 : 1);
  }
  int status = -1;
  REQUIRE(::waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}

}  // namespace ferry::testing

#endif
