#pragma once

#include <vector>

#include "ferry/detail/function.hpp"
#include "ferry/detail/storage.hpp"
#include "ferry/memory_types.hpp"
#include "transports/move.hpp"

// Device memory is memory that the protocol must not read or write itself. These interfaces do that
// for it. None of them waits for the device.

namespace ferry::detail {

namespace gpu {
class Event;
}

/// The application's work on a device that has to finish before Ferry uses some memory.
using DeviceEvents = std::vector<std::shared_ptr<gpu::Event>>;

inline bool is_device_memory(const Slice& memory) noexcept { return memory.via_gpu(); }

/// Gives the bytes of device memory as host memory, a little ahead of its reader.
class StagedReader : Immovable {
 public:
  virtual ~StagedReader() = default;

  /// The next bytes, which may span ranges. If there are none yet, a turn comes when there are.
  virtual Result<Part> peek() = 0;
  virtual void consume(std::size_t size) = 0;
};

/// Copies between one connection's frames and device memory.
class Staging {
 public:
  /// The events that `memory` has now, and a move that is done once they have passed.
  virtual DeviceEvents events_of(const Slice& memory) = 0;
  virtual std::unique_ptr<Move> wait_for(DeviceEvents events) = 0;

  /// Reads the local side of each range, none of which is empty.
  virtual std::unique_ptr<StagedReader> read(const Slice& memory,
                                             std::span<const Transfer> ranges) = 0;

  /// Where a link can put the bytes of the next `write` to `target`. Null after a failure.
  virtual std::byte* room_for(const Slice& target, std::size_t size) = 0;

  /// Takes the bytes at once, and keeps `hold` until they have landed. Returns the value that
  /// `landed` will have reached by then. A failure ends the connection.
  virtual std::uint64_t write(const Slice& target, std::size_t offset, Part bytes,
                              const std::shared_ptr<void>& hold) = 0;
  [[nodiscard]] virtual std::uint64_t landed() const noexcept = 0;

  /// Whether so much has yet to land that no more frames should be read.
  [[nodiscard]] virtual bool is_congested() const noexcept = 0;

  /// An atomic on a word of device memory.
  struct Update {
    Slice word;
    Atomic atomic;
    std::weak_ptr<void>& lock;   ///< Shared by all who update words of the same region.
    std::shared_ptr<void> hold;  ///< Kept until the word has been written back.
    std::uint64_t& before;       ///< Gets what the word held.
  };
  virtual std::unique_ptr<Move> update(Update update) = 0;

 protected:
  ~Staging() = default;
};

/// Copies within this process where one side at least is device memory, for a worker's mailbox.
class DeviceCopier {
 public:
  /// Destroying it cancels the call of `on_end`. The device may go on writing; see `writes_to`.
  class Copy : Immovable {
   public:
    virtual ~Copy() = default;
  };
  using OnEnd = Function<void(const Result<void>&)>;

  /// `on_end` is called from the ready queue, and may destroy the copy.
  virtual std::unique_ptr<Copy> copy(const Slice& to, const Slice& from, OnEnd on_end) = 0;

  /// Whether a device may still write some of `memory`.
  [[nodiscard]] virtual bool writes_to(const Slice& memory) const noexcept = 0;

 protected:
  ~DeviceCopier() = default;
};

}  // namespace ferry::detail
