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

Contender plain(std::string name, Loop loop, Conditions conditions = {},
                std::uint64_t fewer_iters = 1) {
  return {std::move(name),
          [loop, conditions](const Case& test) { return run_plain_loop(test, loop, conditions); },
          fewer_iters};
}

std::string plain_name(Link link, const std::string& what) {
  return fmt::format("plain loop, {}, {}", name_of(link), what);
}

Row plain_row(Link link, Loop loop, std::uint64_t size, std::uint64_t iters,
              std::vector<Contender> peers) {
  const bool streams = loop == Loop::stream || loop == Loop::many_calls || loop == Loop::items ||
                       loop == Loop::many_typed_calls;
  return {plain_name(link, name_of(loop, size)),
          {link, streams ? Pattern::stream : Pattern::ping_pong, size, iters},
          std::move(peers),
          plain("Ferry", loop)};
}

Contender zeromq(std::uint64_t fewer_iters = 1) { return {"ZeroMQ", run_zeromq, fewer_iters}; }
Contender grpc(std::uint64_t fewer_iters) { return {"gRPC", run_grpc, fewer_iters}; }

std::vector<Row> plain_shm_rows() {
  constexpr Link shm = Link::shm;
  std::vector<Row> all{
      plain_row(shm, Loop::stream, 8, 6'000'000, {ucx(4)}),
      plain_row(shm, Loop::echo, 8, 250'000, {ucx()}),
      plain_row(shm, Loop::stream, 4096, 250'000, {ucx()}),
      plain_row(shm, Loop::stream, mebibyte, 800, {ucx()}),
      plain_row(shm, Loop::one_call, 8, 200'000, {plain("Ferry's echo", Loop::echo), grpc(200)}),
      plain_row(shm, Loop::many_calls, 8, 1'200'000, {{"UCX's stream", run_ucx}, grpc(400)}),
  };
  for (const std::uint64_t size : {mebibyte / 8, mebibyte}) {
    Row row = plain_row(shm, Loop::stream, size, 800 * mebibyte / size,
                        {ucx(), {"UCX without cma", run_ucx_without_cma}});
    row.name += " without cross-memory attach";
    row.subject = plain("Ferry", Loop::stream, {.cross_memory_attach = false});
    all.push_back(row);
  }
  return all;
}

std::vector<Row> plain_tcp_rows() {
  constexpr Link tcp = Link::tcp;
  return {
      plain_row(tcp, Loop::stream, 8, 2'000'000, {ucx(100), zeromq(4)}),
      plain_row(tcp, Loop::echo, 8, 8'000, {ucx(), zeromq(4)}),
      plain_row(tcp, Loop::stream, 4096, 60'000, {ucx(4), zeromq()}),
      plain_row(tcp, Loop::stream, mebibyte, 400, {ucx(3), zeromq()}),
      plain_row(tcp, Loop::one_call, 8, 8'000, {plain("Ferry's echo", Loop::echo), grpc(8)}),
      plain_row(tcp, Loop::many_calls, 8, 300'000, {{"ZeroMQ's stream", run_zeromq}, grpc(100)}),
  };
}

std::vector<Row> typed_rows(Link link) {
  const bool shm = link == Link::shm;
  const auto plain_calls = [](Loop loop) { return plain("plain calls", loop); };
  return {
      plain_row(link, Loop::one_typed_call, 8, shm ? 200'000 : 8'000,
                {plain_calls(Loop::one_call), grpc(shm ? 200 : 8)}),
      plain_row(link, Loop::many_typed_calls, 8, shm ? 1'200'000 : 300'000,
                {plain_calls(Loop::many_calls), grpc(shm ? 400 : 100)}),
      plain_row(link, Loop::items, 8, 4'000'000,
                {plain("tagged messages", Loop::stream), {"gRPC", run_grpc_stream, 100}}),
      plain_row(link, Loop::item_echo, 8, shm ? 200'000 : 8'000,
                {plain("tagged messages", Loop::echo)}),
  };
}

/// The echo where it is harder, beside the echo where it is not.
std::vector<Row> plain_echo_rows(Link link) {
  const bool shm = link == Link::shm;
  const Case test{link, Pattern::ping_pong, 8, shm ? 100'000U : 8'000U};
  const auto waits_on = [](WorkerKind kind) {
    return [kind](const Case& waited) { return run_plain_waits(waited, kind); };
  };
  return {
      {plain_name(link, "8 B echo beside 16 MiB messages"),
       test,
       {plain("Ferry alone", Loop::echo)},
       plain("Ferry", Loop::echo, {.beside_bulk = true}, shm ? 40 : 10)},
      {plain_name(link, "8 B echo by `wait()` from the main thread"),
       test,
       {{"Ferry's local worker", waits_on(WorkerKind::local)}},
       {"Ferry", waits_on(WorkerKind::spawned), shm ? 4U : 1U}},
  };
}

std::vector<Row> tag_rows() {
  const Contender socket{"bare socket", run_bare_socket};
  return {
      {"shm, 8 B latency",
       {Link::shm, Pattern::ping_pong, 8, 300'000},
       {ucx(), {"cache line", run_cache_line}}},
      {"shm, 8 B rate", {Link::shm, Pattern::stream, 8, 6'000'000}, {ucx(3)}},
      {"shm, 1 MiB bandwidth",
       {Link::shm, Pattern::stream, mebibyte, 1'000},
       {ucx(), {"one core's copy", run_cross_memory_copy}}},
      {"TCP, 8 B latency", {Link::tcp, Pattern::ping_pong, 8, 10'000}, {ucx(), zeromq(5), socket}},
      {"TCP, 8 B rate", {Link::tcp, Pattern::stream, 8, 3'000'000}, {ucx(120), zeromq(3)}},
      {"TCP, 1 MiB bandwidth",
       {Link::tcp, Pattern::stream, mebibyte, 500},
       {ucx(2), zeromq(), socket}},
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
  const auto with_idle = [](std::uint64_t peers) {
    return [peers](const Case& busy) { return run_ferry_with_idle_peers(busy, peers); };
  };
  const Contender usual = ferry_with("Ferry's mean", {});
  const std::uint64_t fewer = shm ? 40 : 2;
  return {
      {name + " with 1,000 idle peers",
       test,
       {{"Ferry alone", with_idle(0)}},
       {"Ferry", with_idle(1000)}},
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
    if (row.test.pattern == Pattern::stream && row.test.size == 8) {
      row.subject.fewer_iters = row.test.link == Link::tcp && verb != Verb::active ? 30 : 2;
      if (row.test.link == Link::shm && verb == Verb::get) row.peers[0].fewer_iters = 60;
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

Row sweep_row(Link link, Pattern pattern, std::uint64_t size) {
  const bool shm = link == Link::shm;
  const bool stream = pattern == Pattern::stream;
  const std::uint64_t bytes = (shm ? 64 : 24) * mebibyte * (stream ? 2 : 1);
  const std::uint64_t most_round_trips = shm ? 50'000 : 2'000;
  const std::uint64_t most_streamed = shm ? 3'000'000 : 1'000'000;
  const auto iters =
      std::clamp<std::uint64_t>(bytes / size, 3, stream ? most_streamed : most_round_trips);
  // UCX streams small messages much more slowly, most of all over TCP.
  const std::uint64_t most_for_ucx = shm ? 750'000 : 10'000;
  return {fmt::format("sweep, {}, {} {}", name_of(link), size_text(size),
                      stream ? "stream" : "latency"),
          {link, pattern, size, iters},
          {ucx((iters + most_for_ucx - 1) / most_for_ucx)}};
}

}  // namespace

std::string name_of(Link link) { return link == Link::shm ? "shm" : "TCP"; }

std::string name_of(Loop loop, std::uint64_t size) {
  if (loop == Loop::one_typed_call) return "typed, " + name_of(Loop::one_call);
  if (loop == Loop::many_typed_calls) return "typed, " + name_of(Loop::many_calls);
  if (loop == Loop::items) return "typed, " + name_of(Loop::stream);
  if (loop == Loop::item_echo) return "typed, " + name_of(Loop::echo);
  if (loop == Loop::one_call) return "one call at a time";
  if (loop == Loop::many_calls) return fmt::format("{} calls in flight", calls_in_flight);
  return size_text(size) + (loop == Loop::stream ? " stream" : " echo");
}

std::string size_text(std::uint64_t size) {
  if (size >= mebibyte) return fmt::format("{} MiB", size >> 20);
  return size >= 1024 ? fmt::format("{} KiB", size >> 10) : fmt::format("{} B", size);
}

std::vector<Row> table_rows() {
  std::vector<Row> all = plain_shm_rows();
  const auto append = [&all](const std::vector<Row>& more) {
    all.insert(all.end(), more.begin(), more.end());
  };
  append(plain_echo_rows(Link::shm));
  append(plain_tcp_rows());
  append(plain_echo_rows(Link::tcp));
  for (const Link link : {Link::shm, Link::tcp}) append(typed_rows(link));
  append(tag_rows());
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
      for (std::uint64_t power = 8; power <= 128 * mebibyte; power *= 4)
        all.push_back(sweep_row(link, pattern, std::min(power, 64 * mebibyte)));
    }
  }
  return all;
}

}  // namespace ferry::bench
