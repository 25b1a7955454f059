// Methods that meet the limits of their worker and their connection.

#include <thread>

#include "tests/conformance/methods.hpp"

namespace ferry::testing::methods {
namespace {

constexpr Method<std::uint64_t, StreamOf<std::string>> slow_tokens("slow tokens");
constexpr Method<Bytes, StreamOf<int>> hold_request("hold request");
constexpr Method<StreamOf<Bytes>, void> never_read("never read");

void compute_for_a_while() {
  // Longer than the kernel's slowest tick.
  std::this_thread::sleep_for(12ms);
}

Task<void> sleep_as_handler(const CallContext& call) {
  static_cast<void>(co_await call.caller.worker().sleep(1h));
}

std::string pending_at(const Endpoint& endpoint) {
  std::string lines;
  for (const std::string& line : ok(endpoint.describe()).pending) lines += line + "\n";
  return lines;
}

}  // namespace

TEST_CASE("a handler that computes between its writes lets its items leave, and can be cancelled") {
  const Here here(each_link());
  std::atomic<int> written = 0;
  const Queue<int> ended(here.worker, 1);
  here.worker.serve(
      slow_tokens, [&](std::uint64_t size, Writer<std::string> out) -> Task<Result<void>> {
        const std::shared_ptr<void> on_exit(
            nullptr, [&](void* /*none*/) { static_cast<void>(ended.try_push(written.load())); });
        const std::string token(size, 'x');
        for (written = 0;; ++written) {
          FERRY_CO_TRY(co_await out.write(token));
          if (written > 2) compute_for_a_while();
        }
      });
  for (const std::uint64_t size : {1U, 1000U}) {
    CAPTURE(size);
    {
      auto tokens = here.client.call(slow_tokens, size);
      for (int count = 0; count < 8; ++count) ok(tokens.next());
    }
    // Without a pause it would take some 250 steps before anything else could run.
    CHECK(ok(ended.pop()) < 100);
  }
}

TEST_CASE("a handler that only computes can see that its deadline has passed") {
  const Here here;
  const Method<void, void> spin("spin");
  auto [report, reported] = make_promise<Errc>(here.worker);
  here.worker.serve(spin, [&its_report = report](const CallContext& call) {
    while (!call.cancelled()) std::this_thread::yield();
    its_report.set(call.cancelled().value_or(Errc::system));
  });
  static_cast<void>(here.client.call(spin, {.timeout = 300ms}).wait());
  CHECK(ok(std::move(reported)) == Errc::timed_out);
}

TEST_CASE("a dump names waiting calls, and the limit that keeps their handlers from starting") {
  bool by_count = false;
  SUBCASE("in bytes") {}
  SUBCASE("in number") { by_count = true; }
  const Here here({{"handler_concurrency", by_count ? "2" : "100"}, {"receive_budget", "1MiB"}});
  here.worker.serve(hold_request, [](const Bytes&, const Writer<int>&, const CallContext& call) {
    return sleep_as_handler(call);
  });
  const Bytes request = pattern(by_count ? 1 : 300 * kib, 1).freeze();
  std::vector<Reader<int>> calls;
  while (calls.size() < 5) calls.push_back(here.client.call(hold_request, request));
  check_mentions(pending_at(here.client), "5 x call for id \"hold request\": waits for its reply");
  while (pending_at(here.server).find("others wait") == std::string::npos)
    ok(here.worker.sleep(1ms));
  check_mentions(pending_at(here.server), by_count ? "handler_concurrency" : "budget");
}

TEST_CASE("a close fails if a dropped write was still waiting for its window") {
  Here here(each_link());
  here.worker.serve(never_read, [](const Reader<Bytes>&, const CallContext& call) {
    return sleep_as_handler(call);
  });
  auto call = here.client.call(never_read);
  const Bytes item = pattern(100 * kib, 1).freeze();
  ok(call.requests.write(item));
  for (int count = 0; count < 30; ++count) call.requests.write(item).detach();
  check_mentions(fails(std::move(here.client).close(), Errc::closed), "not confirmed");
  fails(std::move(call.reply), Errc::closed);
}

TEST_CASE("streams that nobody reads hold little of their writer's memory together") {
  const Here here({{"receive_budget", "256KiB"}, {"send_queue_bytes", "1MiB"}});
  std::atomic<std::uint64_t> written = 0;
  here.worker.serve(slow_tokens,
                    [&](std::uint64_t size, Writer<std::string> out) -> Task<Result<void>> {
                      for (const std::string token(size, 'x');; written += size)
                        FERRY_CO_TRY(co_await out.write(token));
                    });
  std::vector<Reader<std::string>> streams;
  while (streams.size() < 40) streams.push_back(here.client.call(slow_tokens, 5 * kib));
  for (std::uint64_t before = 1; std::exchange(before, written) != written || before == 0;)
    ok(here.worker.sleep(20ms));
  // Their windows would take 40 MiB.
  CHECK(written < 8 * mib);
  for (int count = 0; count < 300; ++count) ok(streams.back().next());
}

TEST_CASE("a handler that cannot dial its own peer gives the cause peer_lost") {
  const Here here;
  const Method<void, void> dial("dial");
  here.worker.serve(dial, [&]() -> Task<Result<void>> {
    const std::string nowhere = "unix:@ferry-nobody-" + std::to_string(::getpid());
    FERRY_CO_TRY(co_await here.worker.connect(nowhere));
    co_return {};
  });
  CHECK(fails(here.client.call(dial), Errc::refused).cause() == Errc::peer_lost);
}

}  // namespace ferry::testing::methods
