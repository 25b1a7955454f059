#include <chrono>
#include <iomanip>
#include <iostream>
#include <list>
#include <utility>
#include <vector>

#include "../child.hpp"
#include "chunks.hpp"

namespace line_count {
namespace {

using namespace std::chrono_literals;
using ferry::Result;
using ferry::Task;

constexpr int counter_count = 3;
constexpr std::size_t chunks_per_counter = 3;

struct Counter {
  ferry::Endpoint endpoint;
  Child* process;
  bool lost = false;
};

/// Keeps one counter busy until the chunks run out. If it dies, its unanswered chunks go back.
/// The first feed to find the job well under way kills the `doomed` process.
Task<Result<void>> feed(Counter& counter, Chunks& chunks, Count& total, Child*& doomed) {
  std::deque<Chunk> unanswered;
  std::optional<ferry::Error> failure;
  while (!failure) {
    while (!failure && unanswered.size() < chunks_per_counter) {
      FERRY_CO_TRY(auto chunk, chunks.next());
      if (doomed != nullptr && chunks.well_under_way()) std::exchange(doomed, nullptr)->kill();
      if (!chunk) break;
      unanswered.push_back(*chunk);
      const auto sent = co_await counter.endpoint.send(chunk->number, chunk->data);
      if (!sent) failure = sent.error();
    }
    if (unanswered.empty()) co_return {};
    const auto answer = co_await counter.endpoint.recv(unanswered.front().number);
    if (!answer) {
      failure = answer.error();
      break;
    }
    FERRY_CO_TRY(const Count count, answer->data.as<Count>());
    total.lines += count.lines;
    total.bytes += count.bytes;
    unanswered.pop_front();
  }
  counter.lost = true;
  std::cout << "worker " << counter.process->id() << ": " << *failure << "; " << unanswered.size()
            << " unfinished chunks go to the others\n";
  for (Chunk& chunk : unanswered) chunks.give_back(std::move(chunk));
  // Its loss has been dealt with, so there is nothing for a close to report.
  counter.endpoint.clone().abort();
  co_return {};
}

Result<Counter> start_counter(const ferry::Listener& listener, std::list<Child>& processes) {
  const std::vector<std::string> arguments{"--count-for", listener.address()};
  Child& process = processes.emplace_back(arguments);
  FERRY_TRY(auto endpoint, listener.accept().timeout(30s).wait());
  FERRY_TRY(const auto message, endpoint.recv(greeting).timeout(30s).wait());
  FERRY_TRY(const pid_t id, message.data.as<pid_t>());
  if (id != process.id()) return ferry::Error(ferry::Errc::unauthorized, "a stranger connected");
  return Counter{std::move(endpoint), &process};
}

// A counter can die after the others have run out of chunks, so there may be more than one round.
Result<Count> count_all(const ferry::Worker& worker, std::vector<Counter>& counters, Chunks& chunks,
                        Child* doomed) {
  Count total;
  do {
    std::vector<ferry::Future<void>> feeds;
    for (Counter& counter : counters) {
      if (counter.lost) continue;
      feeds.push_back(worker.spawn(feed, std::ref(counter), std::ref(chunks), std::ref(total),
                                   std::ref(doomed)));
    }
    if (feeds.empty()) return ferry::Error(ferry::Errc::peer_lost, "every worker has died");
    FERRY_TRY(auto finished, ferry::when_all(std::move(feeds)).wait());
    for (auto& one : finished) FERRY_TRY(one.wait());
  } while (chunks.some_came_back());
  return total;
}

}  // namespace

Result<void> coordinate(const std::string& path) {
  FERRY_TRY(auto chunks, Chunks::open(path));
  std::list<Child> processes;
  // Four processes may be sharing fewer cores, so none of them spins.
  FERRY_TRY(const auto context,
            ferry::Context::create(ferry::Config().set("progress", "blocking")));
  FERRY_TRY(const auto worker, context.local_worker());
  FERRY_TRY(const auto listener, worker.listen("127.0.0.1:0").wait());
  std::vector<Counter> counters;
  for (int started = 0; started < counter_count; ++started) {
    FERRY_TRY(auto counter, start_counter(listener, processes));
    counters.push_back(std::move(counter));
  }
  Child* const doomed = counters.front().process;
  const std::string transport = counters.front().endpoint.transport();
  std::cout << counter_count << " workers; worker " << doomed->id() << " will be killed part-way\n";

  const auto start = std::chrono::steady_clock::now();
  const auto total = count_all(worker, counters, chunks, doomed);
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  for (Counter& counter : counters) {
    // Every answer is in, so a close that fails has lost nothing.
    static_cast<void>(std::move(counter.endpoint).close().wait());
    counter.process->wait();
  }
  if (!total) return total.error();
  std::cout << "lines " << total->lines << " bytes " << total->bytes << '\n'
            << "transport " << transport << ", " << std::fixed << std::setprecision(1)
            << static_cast<double>(total->bytes) / (1 << 20) / seconds.count() << " MiB/s\n";
  return {};
}

}  // namespace line_count
