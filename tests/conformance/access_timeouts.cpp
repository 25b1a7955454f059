#include <algorithm>
#include <csignal>

#include "tests/conformance/region_owner.hpp"

namespace ferry::testing {

TEST_CASE("a timeout ends every kind of access to an owner that stands still") {
  with_each_owner(
      [](Owner& owner) {
        const RemoteRegion remote = owner.open();
        if (!remote.why_served()) return;
        const Region local = owner.worker.expose(Buffer::adopt(std::string(16 * kib, '\0')));
        // More ranges than may be unanswered, so that the batch stops half sent.
        std::vector<Transfer> ranges;
        for (std::size_t at = 0; at < local.size(); at += 8) ranges.push_back({at, at, 8});
        owner.process().signal(SIGSTOP);

        const auto put = fails(remote.put(0, pattern(64)).timeout(1ms), Errc::timed_out);
        CHECK(has_pattern(put.buffer.bytes(), 64));
        check_mentions(put, "can still take effect");
        fails(remote.atomic<std::uint64_t>(counter, AtomicOp::add, 1).timeout(1ms),
              Errc::timed_out);
        fails(remote.get_batch(local, ranges, Signal{counter, 100}).timeout(1ms), Errc::timed_out);
        auto flushed = owner.peer().flush();

        owner.process().signal(SIGCONT);
        ok(flushed.wait());
        CHECK(ok(remote.atomic<std::uint64_t>(counter, AtomicOp::add, 0)) == 1);
        CHECK(std::ranges::count(unsafe::view(local), std::byte{0}) == std::ssize(ranges) * 8);
        owner.check_untouched();
      },
      {{"heartbeat_timeout", "1min"}});
}

TEST_CASE("a put that a timeout has cut short never signals") {
  with_each_owner(
      [](Owner& owner) {
        const RemoteRegion remote = owner.open();
        if (!remote.why_served()) return;
        Region local = owner.worker.expose(pattern(counter));
        // More than any link holds.
        const std::vector<Transfer> ranges(32, Transfer{0, 0, counter});
        owner.process().signal(SIGSTOP);
        fails(remote.put_batch(local, ranges, Signal{counter}).timeout(1ms), Errc::timed_out);
        ok(std::move(local).close());

        owner.process().signal(SIGCONT);
        ok(owner.peer().flush());
        CHECK(ok(remote.atomic<std::uint64_t>(counter, AtomicOp::add, 0)) == 0);
        owner.check_untouched();
        ok(owner.take_peer().close());
      },
      {{"heartbeat_timeout", "1min"}});
}

}  // namespace ferry::testing
