#include "core/memory/buffer.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <new>

#include "core/diagnostics/error.hpp"
#include "core/memory/large_blocks.hpp"
#include "ferry/try.hpp"

namespace ferry {
namespace detail {
namespace {

struct HeapStorage final : Storage, Pooled {
  explicit HeapStorage(std::span<std::byte> block) noexcept : memory(block) {}
  ~HeapStorage() override { std::free(memory.data()); }
  [[nodiscard]] Backing backing() const noexcept override { return {this, memory}; }
  std::span<std::byte> memory;
};

struct LargeStorage final : Storage, Pooled {
  explicit LargeStorage(std::span<std::byte> taken) noexcept : block(taken) {}
  ~LargeStorage() override { free_large_block(block); }
  [[nodiscard]] Backing backing() const noexcept override { return {block.data(), block}; }
  std::span<std::byte> block;
};

/// Larger copies go to `memcpy` whole, because it may then bypass the cache.
constexpr std::size_t largest_in_pieces = std::size_t{64} << 10;

Error no_memory_for(std::size_t size) {
  return make_error(Errc::out_of_memory, "cannot allocate {} bytes", size);
}

// Not from the cache, because fresh pages are zero already, and cost nothing until they are used.
Result<Buffer> allocate_zeroed(std::size_t size) {
  void* block = std::calloc(size, 1);
  if (block == nullptr && clear_large_blocks()) block = std::calloc(size, 1);
  if (block == nullptr) return no_memory_for(size);
  const std::span memory(static_cast<std::byte*>(block), size);
  prefer_huge_pages(memory);
  return Access::make<Buffer>(Slice(Ref<Storage>::adopt(new HeapStorage(memory)), memory));
}

bool can_map(std::uint64_t size) noexcept {
  void* trial = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return trial != MAP_FAILED && ::munmap(trial, size) == 0;
}

Error out_of_range(std::size_t offset, std::size_t length, std::size_t size) {
  return make_error(Errc::invalid_argument, "{} bytes at offset {} are not within {} bytes", length,
                    offset, size);
}

}  // namespace

void copy_in_pieces(std::byte* target, std::span<const std::byte> source) noexcept {
  const std::size_t piece = source.size() <= largest_in_pieces ? copy_piece : source.size();
  for (std::size_t done = 0; done < source.size(); done += piece)
    std::memcpy(target + done, source.data() + done, std::min(piece, source.size() - done));
}

Result<Buffer> allocate_for_overwrite(std::size_t size) {
  if (size == 0) return Buffer();
  if (size <= largest_small) return Access::make<Buffer>(SmallStorage::make(size));
  const auto block = take_large_block(size);
  if (block.empty()) return no_memory_for(size);
  return Access::make<Buffer>(
      Slice(Ref<Storage>::adopt(new LargeStorage(block)), block.first(size)));
}

Result<Buffer> try_copy_of(std::span<const std::byte> bytes) {
  auto copy = allocate_for_overwrite(bytes.size());
  if (copy) copy_bytes(copy->bytes().data(), bytes);
  return copy;
}

Slice allocate_or_nothing(std::size_t size) noexcept {
  auto memory = allocate_for_overwrite(size);
  return memory ? std::move(Access::state(*memory)) : Slice();
}

bool has_headroom(std::uint64_t size) noexcept {
  size += std::uint64_t{16} << 20;
  return can_map(size) || (clear_large_blocks() && can_map(size));
}

Buffer released_later(Executor& executor, Buffer buffer) {
  struct Deferring final : Storage, Pooled {
    Deferring(Executor& on, Ref<Storage> held) noexcept : executor(on), storage(std::move(held)) {}
    ~Deferring() override {
      executor->submit([&on = *executor, held = std::move(storage)]() mutable {
        on.defer([last = std::move(held)] {});
      });
    }
    Ref<Executor> executor;
    Ref<Storage> storage;
  };
  Ref<Storage>& storage = Access::state(buffer).storage;
  // Only host memory needs this: GPU storage releases its owner on the reclaimer's thread.
  if (storage && storage->kind() == MemoryKind::host)
    storage = Ref<Storage>::adopt(new Deferring(executor, std::move(storage)));
  return buffer;
}

Error no_host_view(const Slice& memory) {
  return make_error(Errc::wrong_type, "the memory is on {}, and has no host view",
                    memory.device().name());
}

Error wrong_size(std::size_t actual, std::size_t expected) {
  return make_error(actual > expected ? Errc::truncated : Errc::too_short,
                    "expected {} bytes, but the message has {}", expected, actual);
}

Result<void> check_elements(const Slice& memory, std::size_t size, std::size_t alignment) {
  const auto bytes = memory.bytes;
  if (memory.kind() == MemoryKind::device) return no_host_view(memory);
  if (bytes.size() % size != 0) {
    return make_error(Errc::wrong_type, "{} bytes are no whole number of {}-byte elements",
                      bytes.size(), size);
  }
  if (reinterpret_cast<std::uintptr_t>(bytes.data()) % alignment != 0) {
    return make_error(Errc::wrong_type, "the buffer does not start at a multiple of {} bytes",
                      alignment);
  }
  return {};
}

}  // namespace detail

Result<Buffer> Buffer::allocate(std::size_t size) {
  if (size > detail::largest_small) return detail::allocate_zeroed(size);
  FERRY_TRY(Buffer buffer, detail::allocate_for_overwrite(size));
  if (size > 0) std::memset(buffer.bytes().data(), 0, size);
  return buffer;
}

Buffer Buffer::copy_of(std::span<const std::byte> bytes) {
  Buffer copy;
  if (!detail::copy_into(copy, bytes)) [[unlikely]] {
    copy = detail::try_copy_of(bytes).expect("copy into a buffer");
  }
  return copy;
}

Buffer Buffer::copy_of(std::string_view text) { return copy_of(std::as_bytes(std::span(text))); }

Result<Buffer> Buffer::split(std::size_t offset) {
  if (offset > size()) return detail::out_of_range(offset, 0, size());
  Buffer rest({state_.storage, state_.bytes.subspan(offset)});
  state_.bytes = state_.bytes.first(offset);
  return rest;
}

Bytes Bytes::copy_of(std::span<const std::byte> bytes) { return Buffer::copy_of(bytes).freeze(); }

Bytes Bytes::copy_of(std::string_view text) { return Buffer::copy_of(text).freeze(); }

Result<Bytes> Bytes::slice(std::size_t offset, std::size_t length) const {
  if (offset > size() || length > size() - offset) {
    return detail::out_of_range(offset, length, size());
  }
  return Bytes({state_.storage, state_.bytes.subspan(offset, length)});
}

}  // namespace ferry
