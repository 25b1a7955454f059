#include "tests/transports/movers/cases.hpp"

namespace ferry::testing {
namespace {

using Verb = detail::RemoteAccess::Verb;

/// A region has a counter, and then its data.
constexpr std::size_t data_offset = sizeof(std::uint64_t);

/// Zeros of the given kind.
struct RegionMemory {
  RegionMemory(Memory kind, std::size_t size) {
    Buffer zeros = ok(Buffer::allocate(size));
    if (kind != Memory::shared) {
      buffer = pattern_in(kind, size, 0);
      whole = detail::Access::state(buffer);
      copy_between(whole, detail::Access::state(zeros));
      return;
    }
    file = ok(detail::create_shared_file(sizeof(detail::RegionControlBlock) + size));
    id = ok(detail::identify(file));
    mapping = ok(detail::Mapping::of(file));
    control = reinterpret_cast<detail::RegionControlBlock*>(mapping.bytes().data());
    whole.bytes = mapping.bytes().subspan(sizeof *control);
  }

  Buffer buffer;
  detail::Fd file;
  detail::FileId id;
  detail::Mapping mapping;
  detail::RegionControlBlock* control = nullptr;
  detail::Slice whole;
};

class TestRegion final : public RegionMemory, public detail::ServedRegion {
 public:
  TestRegion(Memory kind, std::size_t size)
      : RegionMemory(kind, data_offset + size), ServedRegion(whole.bytes, control, id) {
    if (whole.via_gpu()) device_storage_ = whole.storage;
  }

  [[nodiscard]] std::uint64_t counter() const {
    std::uint64_t value = 0;
    copy_between({{}, std::as_writable_bytes(std::span(&value, 1))}, whole.part(0, sizeof value));
    return value;
  }

 private:
  void on_written(detail::Part /*range*/) noexcept override {}
  void on_written_directly() noexcept override {}
  void on_peer_lost(const detail::Nonce& /*key*/,
                    std::shared_ptr<detail::PeerPresence> /*peer*/) override {}
  void on_key_released(const detail::Nonce& /*key*/) noexcept override {}
};

class TestAccess final : public detail::RemoteAccess {
 public:
  explicit TestAccess(detail::ImportedKey& imported) : RemoteAccess(Verb::open, imported) {
    local_ = reinterpret_cast<std::byte*>(&imported.terms);
    parts_ = {{0, 0, sizeof imported.terms}};
    ranges_ = parts_;
    request_.can_map = 1;
    request_.capabilities = detail::gpu::own_capabilities(true);
  }

  /// All of `local` in two ranges, the second half first, and then a signal.
  TestAccess(Verb verb, detail::ImportedKey& imported, const Buffer& local)
      : RemoteAccess(verb, imported) {
    local_memory_ = detail::Access::state(local);
    local_ = local_memory_.bytes.data();
    const std::size_t half = local.size() / 2;
    parts_ = {{half, data_offset + half, local.size() - half}, {0, data_offset, half}};
    ranges_ = parts_;
    atomic_ = detail::atomic_for({0, 1});
  }

  std::optional<Result<void>> outcome;

 private:
  void finish(const Result<void>& result) noexcept override {
    CHECK_FALSE(outcome);
    outcome = result;
  }

  std::vector<Transfer> parts_;
};

/// The left side has opened a region of the right side's.
struct OpenedRegion {
  OpenedRegion(const MoverCase& mover, Memory kind, std::size_t size)
      : region(std::make_shared<TestRegion>(kind, size)), ends(mover.setup) {
    ends.on_loop([this] {
      const auto key = ends.right->keys[{}] = std::make_shared<detail::IssuedKey>();
      key->region = region;
      key->memory = region->memory;
      key->rights = Rights::read_write;
    });
    TestAccess open(imported);
    ok(run(open));
    ends.on_loop(
        [this] { static_cast<void>(ends.left->session().movers().import_region(imported)); });
  }

  Result<void> run(TestAccess& access) {
    ends.on_loop([&] {
      ends.left->bytes_in_frames = ends.right->bytes_in_frames = 0;
      ends.left->session().accesses().submit(access);
    });
    ends.await([&] {
      in_frames = ends.left->bytes_in_frames + ends.right->bytes_in_frames;
      return access.outcome.has_value();
    });
    return access.outcome.value_or(Error(Errc::timed_out, "it has not ended"));
  }

  std::shared_ptr<TestRegion> region;
  detail::ImportedKey imported;
  ConnectedSessions ends;
  std::uint64_t in_frames = 0;  ///< Of the last access.
};

}  // namespace

TEST_CASE("every mover carries the puts and gets that it says it does, and declines the others") {
  for_each_mover_and_pair([](const MoverCase& mover, Memory local, Memory remote) {
    for (const std::size_t size : {medium_size, sliced_size}) {
      const Buffer source = pattern_in(local, size, 1);
      const Buffer target = pattern_in(local, size, 2);
      OpenedRegion opened(mover, remote, size);
      TestAccess put(Verb::put, opened.imported, source);
      ok(opened.run(put));
      check_path(mover.access(local, remote), opened.in_frames, size);
      CHECK(memory_has_pattern(opened.region->whole.part(data_offset, size), size, 1));
      CHECK(opened.region->counter() == 1);

      TestAccess get(Verb::get, opened.imported, target);
      ok(opened.run(get));
      check_path(mover.access(local, remote), opened.in_frames, size);
      CHECK(memory_has_pattern(detail::Access::state(target), size, 1));
      CHECK(opened.region->counter() == 2);
    }
  });
}

TEST_CASE("with every mover a revoked key is let go of, and allows no more accesses") {
  for_each_mover_and_pair([](const MoverCase& mover, Memory local, Memory remote) {
    const Buffer source = pattern_in(local, medium_size, 1);
    OpenedRegion opened(mover, remote, medium_size);
    TestAccess before(Verb::put, opened.imported, source);
    ok(opened.run(before));
    std::weak_ptr<detail::IssuedKey> revoked;
    opened.ends.on_loop([&] {
      const auto key = std::exchange(opened.ends.right->keys, {}).begin()->second;
      revoked = key;
      key->open_keys.front()->revoke();
    });
    opened.ends.await([&] { return revoked.expired(); });
    TestAccess after(Verb::put, opened.imported, source);
    fails(opened.run(after), Errc::unauthorized);
    CHECK(opened.region->counter() == 1);
  });
}

}  // namespace ferry::testing
