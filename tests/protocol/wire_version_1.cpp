// The recorded frames that need shared memory, an adapter or a GPU to be played.

#include "tests/support/wire_version_1.hpp"

#include "protocol/frames.hpp"
#include "tests/support/testing.hpp"

namespace ferry::testing {
namespace {

using detail::FrameKind;

/// The fields of a recorded frame of that kind and word, which has no others.
template <class... Fields>
std::tuple<Fields...> recorded(std::string_view digits, FrameKind kind, std::uint64_t word) {
  const std::string bytes = version_1::bytes_in(digits);
  detail::Part rest = ByteSpan(bytes).get();
  detail::FrameHead head{};
  REQUIRE(detail::take_fields(rest, head));
  CHECK(static_cast<FrameKind>(head.kind) == kind);
  CHECK(head.word == word);
  CHECK(std::size_t{head.size} == rest.size());
  std::tuple<Fields...> fields;
  REQUIRE(
      std::apply([&](auto&... each) { return (detail::take_fields(rest, each) && ...); }, fields));
  CHECK(rest.empty());
  return fields;
}

}  // namespace

TEST_CASE("version 1's frames for shared memory keep their layout") {
  using namespace detail;
  recorded<>(version_1::taken, FrameKind::taken, 5);
  recorded<>(version_1::help, FrameKind::help, 5);
  const auto offered = std::get<0>(
      recorded<Announcement, LabelFields>(version_1::announce_offered, FrameKind::announce, 1));
  CHECK(offered.size == 4096);
  CHECK(offered.flags == OfferDescriptor::cross_memory);
  CHECK(offered.offer_words == std::array<std::uint64_t, 2>{0x7000, 0x8'0000'0003});
  const auto [pooled, place, label] = recorded<Announcement, PoolOffer, LabelFields>(
      version_1::announce_pooled, FrameKind::announce, 1);
  CHECK(pooled.flags == OfferDescriptor::pooled);
  CHECK(std::array{place.file.descriptor, place.file.device, place.file.inode, place.offset} ==
        std::array<std::uint64_t, 4>{9, 1, 77, 131072});
  CHECK(std::pair(place.slot, place.ticket) == std::pair(2U, 5U));
}

TEST_CASE("version 1's frames for adapters and GPUs keep their layout") {
  using namespace detail;
  recorded<>(version_1::unmap, FrameKind::unmap, 11);
  recorded<>(version_1::unmapped, FrameKind::unmapped, 11);
  CHECK(std::get<0>(recorded<std::uint8_t>(version_1::copied, FrameKind::copied, 5)) == 1);
  CHECK(std::get<0>(recorded<std::uint64_t>(version_1::placed, FrameKind::placed, 5)) == 4096);
  const auto [piece] = recorded<PieceOffer>(version_1::offer_piece, FrameKind::offer_piece, 5);
  CHECK(piece.ipc.kind == IpcDescriptor::Kind::handle);
  CHECK(std::array{piece.size, piece.ipc.buffer_id, piece.ipc.offset} ==
        std::array<std::uint64_t, 3>{4096, 11, 256});
  const auto [size, key, capabilities] = recorded<std::uint64_t, RemoteKey, Capabilities>(
      version_1::fetch_in_place, FrameKind::fetch, 5);
  CHECK(key.address == 0x7000);
  CHECK(key.key == 42);
  CHECK(capabilities.opens_handles == 1);
}

}  // namespace ferry::testing
