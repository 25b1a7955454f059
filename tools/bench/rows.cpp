#include "tools/bench/rows.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ferry::bench {
namespace {

constexpr std::uint64_t mebibyte = 1 << 20;

Contender ucx(std::uint64_t fewer_iters = 1) { return {"UCX", run_ucx, fewer_iters}; }

Contender ferry_with(std::string name, Variant variant, std::uint64_t fewer_iters = 1) {
  return {std::move(name),
          [variant = std::move(variant)](const Case& test) { return run_ferry(test, variant); },
          fewer_iters};
}

Contender ferry_beside(std::string name, Beside what, std::uint64_t fewer_iters = 1) {
  return {std::move(name), [what](const Case& test) { return run_ferry_beside(test, what); },
          fewer_iters};
}

std::vector<Row> tag_rows() {
  const Contender zeromq{"ZeroMQ", run_zeromq};
  const Contender socket{"bare socket", run_bare_socket};
  return {
      {"shm, 8 B latency",
       {Link::shm, Pattern::ping_pong, 8, 300'000},
       {ucx(), {"cache line", run_cache_line}}},
      {"shm, 8 B rate", {Link::shm, Pattern::stream, 8, 2'000'000}, {ucx()}},
      {"shm, 1 MiB bandwidth",
       {Link::shm, Pattern::stream, mebibyte, 1'000},
       {ucx(), {"one core's copy", run_cross_memory_copy}}},
      {"TCP, 8 B latency",
       {Link::tcp, Pattern::ping_pong, 8, 10'000},
       {ucx(), {"ZeroMQ", run_zeromq, 5}, socket}},
      {"TCP, 8 B rate", {Link::tcp, Pattern::stream, 8, 1'000'000}, {ucx(40), zeromq}},
      {"TCP, 1 MiB bandwidth",
       {Link::tcp, Pattern::stream, mebibyte, 500},
       {ucx(2), zeromq, socket}},
  };
}

std::vector<Row> large_rows() {
  const Variant touched{{"--memory", "pool", "--verify", "--window", "2"}};
  const Case one{Link::shm, Pattern::stream, mebibyte, 1'000};
  return {
      {"shm, 16 MiB bandwidth",
       {Link::shm, Pattern::stream, 16 * mebibyte, 40},
       {ucx(), {"one core's copy", run_cross_memory_copy}}},
      {"shm, 1 MiB pool buffers, untouched",
       {Link::shm, Pattern::stream, mebibyte, 100'000},
       {ucx(100)},
       ferry_with("Ferry", {{"--memory", "pool"}})},
      {"shm, 1 MiB pool buffers, written and read",
       one,
       {ferry_with("Ferry's heap buffers", {touched.options, {"FERRY_SHARED_POOL_SIZE=0"}})},
       ferry_with("Ferry", touched)},
  };
}

std::vector<Row> scale_rows(Link link) {
  const std::string name = name_of(link);
  const Contender open{"Ferry", run_ferry_open};
  return {
      {name + ", each of 400 endpoints opened",
       {link, Pattern::one_by_one, 0, 400},
       {{"UCX", run_ucx_open}},
       open},
      {name + ", each of 10,000 endpoints opened",
       {link, Pattern::one_by_one, 0, 10'000},
       {{"Ferry with 1,000", run_ferry_open, 10}},
       open},
  };
}

std::vector<Row> surroundings_rows(Link link) {
  const std::string name = name_of(link) + ", 8 B latency";
  const bool shm = link == Link::shm;
  const Case test{link, Pattern::ping_pong, 8, shm ? 200'000U : 10'000U};
  const Contender alone = ferry_beside("Ferry alone", Beside::nothing);
  const Contender usual = ferry_with("Ferry's mean", {});
  const std::uint64_t fewer = shm ? 40 : 2;
  return {
      {name + " with 1,000 idle peers", test, {alone}, ferry_beside("Ferry", Beside::idle_peers)},
      {name + " beside 16 MiB messages",
       test,
       {alone},
       ferry_beside("Ferry", Beside::bulk, shm ? 200 : 100)},
      {name + " from another thread",
       test,
       {alone},
       ferry_beside("Ferry", Beside::another_thread, fewer)},
      {name + " when blocking",
       test,
       {usual},
       ferry_with("Ferry", {{"--progress", "blocking"}}, fewer)},
      {name + ", 99th percentile", test, {usual}, ferry_with("Ferry", {.p99 = true})},
  };
}

std::vector<Row> verb_rows(Verb verb, const std::string& name) {
  std::vector<Row> all;
  for (Row row : tag_rows()) {
    if (verb == Verb::get && row.test.pattern == Pattern::ping_pong) continue;
    row.name.insert(row.name.find(' ') + 1, name + ", ");
    row.test.verb = verb;
    if (verb != Verb::active && row.test.pattern == Pattern::stream && row.test.size == 8) {
      if (row.test.link == Link::tcp) row.subject.fewer_iters = 10;
      if (row.test.link == Link::shm && verb == Verb::get) row.peers[0].fewer_iters = 20;
    }
    row.peers.resize(1);
    all.push_back(row);
  }
  return all;
}

std::vector<Row> actor_rows(Link link, Verb verb) {
  const bool pinned = verb == Verb::pinned_actor;
  const std::uint64_t more = pinned ? 5 : 1;
  const std::string name =
      fmt::format("{}, {} actors, 8 B ", name_of(link), pinned ? "pinned" : "scheduled");
  const Contender caf_io{"caf::io", run_caf_io, more};
  return {{name + "latency", {link, Pattern::ping_pong, 8, more * 2'000, verb}, {caf_io}},
          {name + "rate", {link, Pattern::stream, 8, more * 20'000, verb}, {caf_io}}};
}

}  // namespace

std::string name_of(Link link) { return link == Link::shm ? "shm" : "TCP"; }

std::string size_text(std::uint64_t size) {
  if (size >= mebibyte) return fmt::format("{} MiB", size >> 20);
  return size >= 1024 ? fmt::format("{} KiB", size >> 10) : fmt::format("{} B", size);
}

std::vector<Row> table_rows() {
  std::vector<Row> all = tag_rows();
  const auto append = [&all](const std::vector<Row>& more) {
    all.insert(all.end(), more.begin(), more.end());
  };
  append(large_rows());
  all.push_back({"a match among 100,000 masked receives",
                 {Link::shm, Pattern::one_by_one, 100'000, 100'000},
                 {{"UCX", run_ucx_match, 1000}},
                 {"Ferry", run_ferry_match}});
  for (const Link link : {Link::shm, Link::tcp}) {
    append(scale_rows(link));
    append(surroundings_rows(link));
    append(actor_rows(link, Verb::pinned_actor));
    append(actor_rows(link, Verb::scheduled_actor));
  }
  append(verb_rows(Verb::active, "active"));
  append(verb_rows(Verb::put, "put"));
  append(verb_rows(Verb::get, "get"));
  return all;
}

std::vector<Row> sweep_rows() {
  std::vector<Row> all;
  for (const Link link : {Link::shm, Link::tcp}) {
    for (const Pattern pattern : {Pattern::ping_pong, Pattern::stream}) {
      const bool stream = pattern == Pattern::stream;
      const std::uint64_t most = (link == Link::shm ? 50'000UL : 2'000UL) * (stream ? 5 : 1);
      const std::uint64_t bytes = (link == Link::shm ? 64 : 24) * mebibyte * (stream ? 2 : 1);
      for (std::uint64_t power = 8; power <= 128 * mebibyte; power *= 4) {
        const std::uint64_t size = std::min(power, 64 * mebibyte);
        all.push_back({fmt::format("sweep, {}, {} {}", name_of(link), size_text(size),
                                   stream ? "stream" : "latency"),
                       {link, pattern, size, std::clamp<std::uint64_t>(bytes / size, 3, most)},
                       {ucx()}});
      }
    }
  }
  return all;
}

}  // namespace ferry::bench
