// Puts and gets. Each side has a region with room for one message, and a counter behind it.

#include "tools/ferry/perf_payloads.hpp"
#include "tools/ferry/perf_timing.hpp"

namespace ferry::tools {
namespace {

constexpr Tag key_tag = "key";

/// How often a side looks at a counter itself before it has the worker wait for it.
constexpr int looks = 2000;

struct ByPut {
  [[nodiscard]] auto copy(std::span<const std::byte> bytes) const {
    return remote->put_copy(0, bytes, signal);
  }
  [[nodiscard]] auto share(const Bytes& bytes) const { return remote->put(0, bytes, signal); }

  const RemoteRegion* remote;
  std::optional<Signal> signal;
};

/// Eight bytes need no signal: they are the counter.
bool is_bare_counter(const Plan& plan) {
  return plan.size == sizeof(std::uint64_t) && plan.verify == 0 && plan.cuda == 0;
}

std::size_t counter_offset(const Plan& plan) {
  return is_bare_counter(plan) ? 0 : (plan.size + 7) / 8 * 8;
}

struct Regions {
  Regions(Region its_own, RemoteRegion its_remote)
      : own(std::move(its_own)), remote(std::move(its_remote)) {}

  Region own;
  RemoteRegion remote;
};

Result<Region> make_region(const Worker& worker, const Plan& plan) {
  const std::size_t size = counter_offset(plan) + sizeof(std::uint64_t);
  const auto expose = [&](Buffer memory) {
    return worker.expose(plan.cuda != 0 ? memory.copy_to(device_of(plan)).expect("fill a region")
                                        : std::move(memory));
  };
  FERRY_TRY(Region region,
            plan.pool != 0 ? worker.allocate_region(size) : Buffer::allocate(size).map(expose));
  FERRY_TRY(const Buffer contents, touched_buffer(is_bare_counter(plan) ? 0 : plan.size, 0));
  FERRY_TRY(region.write(0, contents.bytes()));
  return region;
}

Task<Result<Regions>> swap_keys(const Endpoint& peer, Region own) {
  FERRY_CO_TRY(const RegionKey own_key, co_await own.grant(Rights::read_write));
  FERRY_CO_TRY(co_await peer.send_value(key_tag, own_key));
  FERRY_CO_TRY(const RegionKey key, co_await peer.recv_value<RegionKey>(key_tag));
  FERRY_CO_TRY(RemoteRegion remote, co_await peer.open(key));
  co_return Regions(std::move(own), std::move(remote));
}

bool spin_until(const Region& region, std::size_t offset, std::uint64_t value) {
  for (int look = 0; look < looks; ++look) {
    if (*region.load<std::uint64_t>(offset) >= value) return true;
  }
  return false;
}

/// One side of a ping-pong. It puts `index`, and the server first waits for the client's.
template <class Source>
Task<Result<Timing>> bounce(const Plan& plan, const Regions& regions, Source source, bool client) {
  const std::size_t counter = counter_offset(plan);
  const bool spins = !regions.remote.why_served() && plan.progress != IdleMode::blocking;
  FERRY_CO_TRY(Buffer inbox, touched_buffer(plan.verify != 0 ? plan.size : 0));
  Stopwatch stopwatch(client ? plan.iters : 0);
  const std::uint64_t total = plan.warmup + plan.iters;
  for (std::uint64_t index = 0; index < total + (client ? 1 : 0); ++index) {
    if (const std::uint64_t due = client ? index : index + 1; due > 0) {
      if (!spins || !spin_until(regions.own, counter, due))
        FERRY_CO_TRY(co_await regions.own.wait_until(counter, due));
      if (plan.verify != 0)
        FERRY_CO_TRY(regions.own.read(0, inbox.bytes()).and_then([&] {
          return check_pattern(inbox, due - 1);
        }));
    }
    if (index == plan.warmup) stopwatch.start();
    if (const std::uint64_t next = index + 1; index < total) {
      is_bare_counter(plan)
          ? regions.remote.put_copy(0, std::as_bytes(std::span(&next, 1))).detach()
          : source.send(index).detach();
    }
    // The clock is read while the message travels, so a lap runs from one put to the next.
    if (client && index > plan.warmup) stopwatch.lap(2);
  }
  co_return stopwatch.finish();
}

/// A wait for a counter does not end with the connection, so the ending cancels the task.
Task<Result<Timing>> ping_pong(const Endpoint& peer, const Plan& plan, const Regions& regions,
                               bool client) {
  const auto run = [&](auto source) { return bounce(plan, regions, std::move(source), client); };
  const ByPut route{&regions.remote, Signal{counter_offset(plan)}};
  auto bouncing = peer.worker().spawn(with_source<Timing>(plan, route, run));
  FERRY_CO_TRY(auto raced, co_await when_any(std::move(bouncing), peer.probe("never sent")));
  auto& [timing, ending] = raced.futures;
  if (raced.index == 0) co_return timing.wait();
  timing.cancel();
  static_cast<void>(co_await timing);
  co_return ending.wait().error();
}

/// Checks a put by reading it back, so there is one at a time.
template <class Source>
Task<Result<Timing>> put_and_check(const Plan& plan, const RemoteRegion& remote, Source source) {
  Stopwatch stopwatch(plan.iters);
  for (std::uint64_t index = 0; index < plan.warmup + plan.iters; ++index) {
    if (index == plan.warmup) stopwatch.start();
    FERRY_CO_TRY(co_await source.send(index));
    FERRY_CO_TRY(Buffer landed, co_await remote.get(0, plan.size));
    FERRY_CO_TRY(check_pattern(landed, index));
    if (index >= plan.warmup) stopwatch.lap(1);
  }
  co_return stopwatch.finish();
}

Task<Result<void>> get_stream(const Plan& plan, const RemoteRegion& remote, std::uint64_t count,
                              Stopwatch& stopwatch) {
  // A get that is a copy here is over when the call returns, so one buffer does for those.
  std::vector<Future<Buffer, RecvError>> window(remote.why_served() ? window_within(plan, 1 << 20)
                                                                    : 1);
  window.resize(std::min<std::uint64_t>(window.size(), count));
  std::vector<Buffer> buffers(window.size());
  for (Buffer& buffer : buffers) {
    FERRY_CO_TRY(buffer, payload_for(plan));
  }
  const std::uint64_t lap_length = std::max<std::uint64_t>(plan.window, count / 10'000);
  stopwatch.start();
  for (std::size_t slot = 0; slot < window.size(); ++slot)
    window[slot] = remote.get_into(0, std::move(buffers[slot]));
  for (std::uint64_t done = 0, slot = 0, in_lap = 0; done < count; ++done) {
    auto got = co_await window[slot];
    if (!got) co_return got.error();
    if (plan.verify != 0) {
      FERRY_CO_TRY(check_pattern(*got, 0));
      FERRY_CO_TRY(*got, payload_for(plan, 1));
    }
    if (done + window.size() < count) window[slot] = remote.get_into(0, std::move(*got));
    if (++slot == window.size()) slot = 0;
    if (++in_lap == lap_length || done + 1 == count) stopwatch.lap(std::exchange(in_lap, 0));
  }
  co_return {};
}

Task<Result<Timing>> get_all(const Plan& plan, const RemoteRegion& remote) {
  Stopwatch unused(0);
  Stopwatch stopwatch(20'001);
  FERRY_CO_TRY(co_await get_stream(plan, remote, plan.warmup, unused));
  FERRY_CO_TRY(co_await get_stream(plan, remote, plan.iters, stopwatch));
  co_return stopwatch.finish();
}

Task<Result<Timing>> measure(const Endpoint& server, const Plan& plan, const Regions& regions) {
  if (plan.test == PerfTest::put_lat) return ping_pong(server, plan, regions, true);
  if (plan.test == PerfTest::get_bw) return get_all(plan, regions.remote);
  return with_source<Timing>(plan, ByPut{&regions.remote, {}}, [&](auto source) {
    if (plan.verify != 0) return put_and_check(plan, regions.remote, std::move(source));
    return flood(plan, std::move(source), [&server] { return server.flush(); });
  });
}

}  // namespace

Task<Result<Timing>> drive_memory(const Endpoint& server, const Plan& plan) {
  FERRY_CO_TRY(Region own, make_region(server.worker(), plan));
  FERRY_CO_TRY(const Regions regions, co_await swap_keys(server, std::move(own)));
  FERRY_CO_TRY(co_await server.recv(received_tag));
  FERRY_CO_TRY(Timing timing, co_await measure(server, plan, regions));
  FERRY_CO_TRY(co_await server.send_copy(finished_tag, ""));
  co_return timing;
}

Task<Result<void>> follow_memory(const Endpoint& client, const Plan& plan) {
  FERRY_CO_TRY(Region own, make_region(client.worker(), plan));
  FERRY_CO_TRY(co_await client.send_copy(outcome_tag, ""));
  FERRY_CO_TRY(const Regions regions, co_await swap_keys(client, std::move(own)));
  FERRY_CO_TRY(co_await client.send_copy(received_tag, ""));
  if (plan.test == PerfTest::put_lat)
    FERRY_CO_TRY(co_await ping_pong(client, plan, regions, false));
  FERRY_CO_TRY(co_await client.recv(finished_tag));
  co_return {};
}

}  // namespace ferry::tools
