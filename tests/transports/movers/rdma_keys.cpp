// What a peer can reach with an RDMA key, if it ignores the protocol.

#include "tests/transports/movers/cases.hpp"

namespace ferry::testing {

TEST_CASE("an RDMA key reaches only its own range and only until it is withdrawn") {
  MoverSetup setup{"verbs", {}};
  if (ConnectedSessions::backend_for(setup) == nullptr) return skip("it needs an RDMA device");
  enum class Misuse : std::uint8_t { before, behind, after_withdrawal, after_destruction };
  std::vector misuses{Misuse::after_withdrawal, Misuse::after_destruction};
  SUBCASE("by default") {
    setup.memory_windows = "auto";
    misuses.insert(misuses.end(), {Misuse::before, Misuse::behind});
  }
  SUBCASE("with windows, whose range Soft-RoCE does not check") { setup.memory_windows = "on"; }
  for (const Misuse misuse : misuses) {
    CAPTURE(misuse);
    const ConnectedSessions ends(setup);
    Buffer memory = ok(Buffer::allocate(96 * kib));
    const detail::Slice offered = detail::Access::state(memory).part(32 * kib, 32 * kib);
    std::unique_ptr<detail::PeerKey> key;
    detail::RemoteKey remote;
    ends.on_loop([&] {
      key = ok(ends.right->adapter().open_target(offered));
      remote = key->key;
    });
    ends.await([&] { return ends.right->adapter().completed() >= ends.right->adapter().issued(); });
    const std::array<std::byte, 8> ones{std::byte{1}};
    detail::OneSided& writer = ends.left->adapter();
    ends.on_loop([&] { CHECK(writer.write(nullptr, ones, remote) == ones.size()); });
    ends.await([&] { return writer.completed() >= writer.issued(); });

    if (misuse == Misuse::after_withdrawal) ends.await([&] { return key->withdraw(); });
    if (misuse == Misuse::after_destruction) ends.on_loop([&] { key.reset(); });
    const std::uint64_t offset = misuse == Misuse::before   ? -std::uint64_t{8}
                                 : misuse == Misuse::behind ? 32 * kib
                                                            : 8;
    ends.on_loop([&] { CHECK(writer.write(nullptr, ones, remote.at(offset)) == ones.size()); });
    ends.await([&] { return ends.left->session().ending().has_value(); });
    ends.on_loop([&] {
      ends.right->session().abort(ends.right->session().closed_here());
      key.reset();
    });
    CHECK(memory.bytes()[32 * kib] == std::byte{1});
    CHECK(std::ranges::count(memory.bytes(), std::byte{1}) == 1);
  }
}

}  // namespace ferry::testing
