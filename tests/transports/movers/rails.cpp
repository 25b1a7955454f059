// The rails' mover under random failures, with pairs of Unix sockets as its rails.

#include <deque>
#include <random>

#include "tests/transports/movers/messages.hpp"
#include "transports/rails/stripe_ledger.hpp"

namespace ferry::testing {

TEST_CASE("every byte of a piece is confirmed once whatever its rails give back") {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    const std::size_t size = 1 + random() % 500;
    detail::rails::StripeLedger ledger(size);
    std::vector<int> confirmations(size);
    for (std::vector<ByteRange> out; ledger.unsent() > 0 || !out.empty();) {
      if (ledger.unsent() > 0 && (out.empty() || random() % 2 == 0)) {
        ByteRange stripe = ledger.next(1 + random() % 40);
        ledger.take(stripe.size = 1 + random() % stripe.size);
        out.push_back(stripe);
        continue;
      }
      std::swap(out[random() % out.size()], out.back());
      const ByteRange stripe = out.back();
      out.pop_back();
      const bool arrives = random() % 3 != 0;
      arrives ? ledger.confirm(stripe) : ledger.give_back(stripe);
      for (std::size_t byte = 0; arrives && byte < stripe.size; ++byte)
        ++confirmations[stripe.offset + byte];
      REQUIRE(std::ssize(confirmations) -
                  (confirmations.end() - std::ranges::find(confirmations, 0)) ==
              ledger.confirmed_prefix());
    }
    CHECK(std::ranges::count(confirmations, 1) == size);
  }
}

TEST_CASE("messages arrive whole and in order while rails fail at random") {
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    SocketPairRails rails;
    const ConnectedSessions sessions({"tcp", {}, {}, &rails});
    for (int round = 0; round < 8; ++round) {
      std::deque<SendFrom> sends;
      std::deque<ReceiveInto> receives;
      std::vector<std::size_t> sizes;
      sessions.on_loop([&] {
        for (std::uint64_t message = 0; message < 6; ++message) {
          const std::size_t size = sizes.emplace_back(random() % (3 * mib));
          SessionEnd& from = message % 2 == 0 ? *sessions.left : *sessions.right;
          SessionEnd& to = message % 2 == 0 ? *sessions.right : *sessions.left;
          to.mailbox.post(receives.emplace_back(Memory::host, size), &to.source);
          from.session().submit(sends.emplace_back(Memory::host, size, message + 1));
        }
      });
      sessions.await([&] {
        if (random() % 20 == 0) rails.cut_one(random());
        return std::ranges::all_of(sends, &SendFrom::succeeded) &&
               std::ranges::all_of(receives,
                                   [](const auto& each) { return each.outcome.has_value(); });
      });
      for (std::uint64_t message = 0; message < 6; ++message)
        REQUIRE(receives[message].holds(sizes[message], message + 1));
    }
    CHECK(sessions.left->bytes_in_frames < 8 * (3 * mib));
  }
}

}  // namespace ferry::testing
