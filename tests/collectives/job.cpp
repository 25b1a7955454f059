#include "tests/collectives/job.hpp"

#include <csignal>
#include <cstring>
#include <deque>

namespace ferry::testing {
namespace {

enum class Order : std::uint8_t { start, start_and_die, finish, start_shrink, shrink, leave };

Group form_group(const Side& side) {
  ok(side.peer().send_copy("address", ok(side.worker.address()).text()));
  const int rank = ok(side.peer().recv_value<int>("rank"));
  const Frames texts = ok(side.peer().recv_frames("addresses"));
  std::vector<WorkerAddress> addresses;
  addresses.reserve(texts.frames.size());
  for (const Buffer& text : texts.frames)
    addresses.push_back(ok(WorkerAddress::from_bytes(text.bytes())));
  return ok(Group::from_addresses(side.worker, rank, addresses));
}

Trial trial_in(const Message& order) {
  Trial trial;
  std::memcpy(&trial, order.data.data(), sizeof trial);
  return trial;
}

/// Looks from the worker's own thread, which is the one that writes `memory`.
void die_when_written(const Worker& worker, std::span<const std::byte> memory) {
  const auto sample = [memory] {
    std::vector<std::byte> bytes;
    for (std::size_t offset = 0; offset < memory.size(); offset += 32 * kib)
      bytes.push_back(memory[offset]);
    return bytes;
  };
  worker.each_turn([sample, before = sample()] {
    if (sample() != before) std::raise(SIGKILL);
    return false;
  });
}

void obey_orders(Side& side) {
  Group group = form_group(side);
  std::deque<RankCall> calls;
  Future<Group> shrinking;
  const Endpoint& test = side.peer();
  ok(test.send_copy("done", ""));
  while (const auto order = test.recv(any_tag).wait()) {
    if (order->tag == Order::start || order->tag == Order::start_and_die) {
      calls.emplace_back(group, trial_in(*order));
      if (order->tag == Order::start_and_die) die_when_written(side.worker, calls.back().memory());
      ok(test.send_copy("done", ""));
    } else if (order->tag == Order::finish) {
      const Result<void> status = calls.front().finish();
      calls.pop_front();
      ok(status ? test.send_copy(0, "")
                : test.send_copy(status.error().code(), status.error().message()));
    } else if (order->tag == Order::start_shrink) {
      shrinking = group.shrink();
      ok(test.send_copy("done", ""));
    } else if (order->tag == Order::shrink) {
      group = ok(shrinking.valid() ? shrinking.wait() : group.shrink().wait());
      ok(test.send_value(0, std::array{group.rank(), group.size()}));
    } else {
      // Closing reports the connections that a death has ended.
      return static_cast<void>(std::move(group).close().wait());
    }
  }
}

Options quietly(Options options) {
  options.emplace_back("log_level", "error");
  return options;
}

void order_trial(const Endpoint& line, Order order, const Trial& trial) {
  ok(line.send_copy(order, std::as_bytes(std::span(&trial, 1))));
}

}  // namespace

Job::Job(int size, const Options& options) : pair_(frugal(quietly(options)), obey_orders) {
  std::vector<Bytes> addresses;
  for (int rank = 0; rank < size; ++rank) {
    if (rank > 0) pair_.add(obey_orders);
    places_[rank] = addresses.size();
    addresses.push_back(ok(line_to(rank).recv("address")).data.freeze());
  }
  for (const int rank : ranks()) {
    ok(line_to(rank).send_value("rank", rank));
    ok(line_to(rank).send_frames("addresses", addresses));
  }
  for (const int rank : ranks()) ok(line_to(rank).recv("done"));
}

std::vector<int> Job::ranks(std::optional<int> except) const {
  std::vector<int> all;
  for (const auto& [rank, place] : places_) {
    if (rank != except) all.push_back(rank);
  }
  return all;
}

void Job::start(const std::vector<int>& ranks, const Trial& trial) const {
  for (const int rank : ranks) order_trial(line_to(rank), Order::start, trial);
  for (const int rank : ranks) ok(line_to(rank).recv("done"));
}

Result<void> Job::finish(int rank) const {
  ok(line_to(rank).send_copy(Order::finish, ""));
  const Message answer = ok(line_to(rank).recv(any_tag));
  if (answer.tag == 0) return {};
  return Error(static_cast<Errc>(answer.tag.value()), text_of(answer));
}

void Job::run(const Trial& trial) const {
  start(ranks(), trial);
  for (const int rank : ranks()) ok(finish(rank));
}

void Job::kill(int rank) { take_process(rank).kill(); }

void Job::kill_midway(int rank, const Trial& trial) {
  order_trial(line_to(rank), Order::start_and_die, trial);
  ok(line_to(rank).recv("done"));
  start(ranks(rank), trial);
  REQUIRE(take_process(rank).wait() == 128 + SIGKILL);
}

void Job::leave(int rank) {
  ok(line_to(rank).send_copy(Order::leave, ""));
  REQUIRE(take_process(rank).wait() == 0);
}

void Job::start_shrink(const std::vector<int>& ranks) const {
  for (const int rank : ranks) ok(line_to(rank).send_copy(Order::start_shrink, ""));
  for (const int rank : ranks) ok(line_to(rank).recv("done"));
}

void Job::shrink() {
  for (const int rank : ranks()) ok(line_to(rank).send_copy(Order::shrink, ""));
  std::map<int, std::size_t> renumbered;
  for (const auto& [rank, place] : places_) {
    const auto [new_rank, new_size] = ok(line_to(rank).recv_value<std::array<int, 2>>(0));
    REQUIRE(new_rank == std::ssize(renumbered));
    REQUIRE(new_size == std::ssize(places_));
    renumbered[new_rank] = place;
  }
  places_ = std::move(renumbered);
}

const Endpoint& Job::line_to(int rank) const { return pair_.endpoints.at(places_.at(rank)); }

Process& Job::take_process(int rank) {
  Process& process = *pair_.processes.at(places_.at(rank));
  places_.erase(rank);
  return process;
}

}  // namespace ferry::testing
