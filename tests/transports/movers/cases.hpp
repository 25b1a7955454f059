#pragma once

#include "tests/transports/movers/connected_sessions.hpp"

// Every mover, with what it must carry. A new mover gets a row in `mover_cases`.

namespace ferry::testing {

/// `shared` is the worker's pool for a buffer, and a shared file for a region.
enum class Memory : std::uint8_t { host, shared, gpu };

enum class Path : std::uint8_t {
  frames,  ///< The mover must decline, so that the bytes go in frames.
  mover,
  either,  ///< It depends on the hardware.
};

struct MoverCase {
  std::string name;
  MoverSetup setup;
  Path (*message)(Memory source, Memory target);
  Path (*access)(Memory local, Memory region);
};

inline std::vector<MoverCase> mover_cases() {
  using enum Memory;
  static constexpr auto only_if = [](bool carries) { return carries ? Path::mover : Path::frames; };
  const auto never = [](Memory, Memory) { return Path::frames; };
  const auto on_host = [](Memory from, Memory to) { return only_if(from != gpu && to != gpu); };
  const auto on_gpu = [](Memory from, Memory to) { return only_if(from == gpu && to == gpu); };
  const auto alike = [](Memory from, Memory to) { return only_if((from == gpu) == (to == gpu)); };
  const auto pooled = [](Memory from, Memory to) { return only_if(from == shared && to != gpu); };
  const auto mapped = [](Memory, Memory region) { return only_if(region == shared); };
  const auto mapped_or_gpu = [](Memory local, Memory region) {
    return only_if(region == shared || (local == gpu && region == gpu));
  };
  const auto registered = [](Memory from, Memory to) {
    return from != gpu && to != gpu ? Path::mover : Path::either;
  };
  const std::vector<std::string_view> all_of_shm{"pool hand-over", "cross-memory attach",
                                                 "mapped regions", "CUDA IPC"};
  return {
      {"chunks and staging over tcp", {"tcp", {}}, never, never},
      {"chunks and staging over shm", {"shm", {}}, never, never},
      {"cross-memory attach", {"shm", {"cross-memory attach"}}, on_host, never},
      {"pool hand-over", {"shm", {"pool hand-over"}}, pooled, never},
      {"mapped regions", {"shm", {"mapped regions"}}, never, mapped},
      {"CUDA IPC", {"shm", {"CUDA IPC"}}, on_gpu, on_gpu},
      {"all movers of shm", {"shm", all_of_shm}, alike, mapped_or_gpu},
      {"RDMA", {"verbs", {"RDMA write"}}, registered, registered},
      {"an added mover that pulls", {"tcp", {}, EngineMover::Mode::pull}, on_host, on_host},
      {"an added mover that writes", {"tcp", {}, EngineMover::Mode::write}, on_host, on_host},
  };
}

/// Calls `test(mover_case, first, second)` for every mover and pair of kinds that can be had here.
/// TEST_MOVER selects one case by its name.
template <class Test>
void for_each_mover_and_pair(Test test) {
  std::vector<Memory> kinds{Memory::host, Memory::shared};
  if (Device::named("cuda:0")) kinds.push_back(Memory::gpu);
#ifdef TEST_HAS_CUDA
  REQUIRE(kinds.size() == 3);
#endif
  const auto name_of = [](Memory kind) -> std::string {
    return std::array{"host", "shared", "gpu"}.at(static_cast<std::size_t>(kind));
  };
  const char* only = std::getenv("TEST_MOVER");
  for (const MoverCase& each : mover_cases()) {
    if (only != nullptr && each.name != only) continue;
    if (ConnectedSessions::backend_for(each.setup) == nullptr) {
      REQUIRE(each.setup.link == "verbs");
      REQUIRE(std::getenv("TEST_VERBS_PEER_DEVICE") == nullptr);
      continue;
    }
    for (const Memory first : kinds) {
      for (const Memory second : kinds) {
        INFO(each.name, ": ", name_of(first), " and ", name_of(second));
        test(each, first, second);
      }
    }
  }
}

inline void check_path(Path path, std::uint64_t in_frames, std::uint64_t size) {
  CAPTURE(in_frames);
  CHECK(((in_frames == 0 && path != Path::frames) || (in_frames == size && path != Path::mover)));
}

inline void copy_between(const detail::Slice& to, const detail::Slice& from) {
  if (to.via_gpu() || from.via_gpu()) return ok(detail::gpu::copy_and_wait(to, from));
  detail::copy_bytes(to.bytes.data(), from.bytes);
}

inline Buffer pattern_in(Memory kind, std::size_t size, std::uint64_t seed) {
  static const auto pool = std::make_shared<detail::SharedPool>(64 * mib);
  Buffer contents = pattern(size, seed);
  if (kind == Memory::host) return contents;
  Buffer buffer = kind == Memory::gpu ? ok(Buffer::allocate(size, ok(Device::named("cuda:0"))))
                                      : pool->allocate(size).value_or(Buffer());
  REQUIRE(buffer.size() == size);
  copy_between(detail::Access::state(buffer), detail::Access::state(contents));
  return buffer;
}

inline bool memory_has_pattern(const detail::Slice& memory, std::size_t size, std::uint64_t seed) {
  Buffer copy = ok(Buffer::allocate(memory.bytes.size()));
  copy_between(detail::Access::state(copy), memory);
  return has_pattern(copy.bytes(), size, seed);
}

/// One that every mover takes whole, and one that is cut into slices and ends off any boundary.
inline constexpr std::size_t medium_size = 100 * kib;
inline constexpr std::size_t sliced_size = 2 * mib + 4099;

}  // namespace ferry::testing
