#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "tools/ferry/perf_plan.hpp"

namespace ferry::tools {

/// Up to this size a program would use `send_copy`, and above it hand over its memory.
inline constexpr std::uint64_t largest_copied = 8 << 10;

/// Message number `index` counts up from this word, in these steps.
constexpr std::uint64_t first_word(std::uint64_t index) { return (index + 1) * 0x9e3779b97f4a7c15; }
inline constexpr std::uint64_t word_step = 0x0123456789abcdef;

inline void write_pattern(Buffer& buffer, std::uint64_t index) {
  const auto bytes = buffer.bytes();
  std::uint64_t word = first_word(index);
  for (std::size_t count = 0; count < bytes.size() / sizeof word; ++count, word += word_step)
    std::memcpy(&bytes[count * sizeof word], &word, sizeof word);
  const auto tail = bytes.last(bytes.size() % sizeof word);
  std::copy_n(std::bit_cast<std::array<std::byte, 8>>(word).begin(), tail.size(), tail.begin());
}

inline Result<void> check_pattern(Buffer& buffer, std::uint64_t index) {
  if (buffer.device() != Device()) {
    FERRY_TRY(Buffer copy, buffer.copy_to(Device()));
    return check_pattern(copy, index);
  }
  const auto bytes = buffer.bytes();
  std::uint64_t word = first_word(index);
  std::uint64_t differences = 0;
  for (std::size_t count = 0; count < bytes.size() / sizeof word; ++count, word += word_step) {
    std::uint64_t found = 0;
    std::memcpy(&found, &bytes[count * sizeof word], sizeof word);
    differences |= found ^ word;
  }
  const auto tail = bytes.last(bytes.size() % sizeof word);
  if (differences == 0 &&
      std::equal(tail.begin(), tail.end(), std::bit_cast<std::array<std::byte, 8>>(word).begin()))
    return {};
  return Error(Errc::protocol_error,
               fmt::format("message {} arrived with other bytes than were sent", index));
}

/// Memory that has been written, so that no page fault is timed and no page is the shared zero one.
inline Result<Buffer> touched_buffer(std::uint64_t size, std::uint64_t index = ~std::uint64_t{1}) {
  FERRY_TRY(Buffer buffer, Buffer::allocate(size));
  write_pattern(buffer, index);
  return buffer;
}

inline Device device_of(const Plan& plan) { return plan.cuda != 0 ? devices().at(1) : Device(); }

/// Message number `index`, in the plan's kind of memory.
inline Result<Buffer> payload_for(const Plan& plan, std::uint64_t index = ~std::uint64_t{1}) {
  FERRY_TRY(Buffer buffer, touched_buffer(plan.size, index));
  return plan.cuda != 0 ? buffer.copy_to(device_of(plan)) : std::move(buffer);
}

/// The two ways to send message after message by a `Route`, which has `copy(span)` and
/// `share(Bytes)`. Without `verify`, all have the same bytes.
template <class Route>
class CopyingSource {
 public:
  CopyingSource(Route route, Buffer buffer, bool verify)
      : route_(route), buffer_(std::move(buffer)), verify_(verify) {}

  auto send(std::uint64_t index) {
    if (verify_) write_pattern(buffer_, index);
    return route_.copy(buffer_.bytes());
  }

 private:
  Route route_;
  Buffer buffer_;
  bool verify_;
};

template <class Route>
class SharingSource {
 public:
  SharingSource(Route route, Buffer buffer, const Plan& plan)
      : route_(route), bytes_(std::move(buffer).freeze()), plan_(&plan) {}

  auto send(std::uint64_t index) {
    if (plan_->verify != 0)
      bytes_ = payload_for(*plan_, index).expect("allocate a message").freeze();
    return route_.share(bytes_);
  }

 private:
  Route route_;
  Bytes bytes_;
  const Plan* plan_;
};

/// Each message is a buffer of its own from the worker's pool, for the peer to take over.
template <class Route>
class PoolSource {
 public:
  PoolSource(Route route, const Plan& plan)
      : route_(route), worker_(route.peer->worker()), plan_(&plan) {}

  auto send(std::uint64_t index) {
    Buffer buffer = worker_.allocate_buffer(plan_->size).expect("allocate a message");
    if (plan_->verify != 0) write_pattern(buffer, index);
    return route_.share(std::move(buffer).freeze());
  }

 private:
  Route route_;
  Worker worker_;
  const Plan* plan_;
};

/// Runs the task that `run` makes of the source for this plan.
template <class T, class Route, class Run>
Task<Result<T>> with_source(const Plan& plan, Route route, Run run) {
  // For puts, it is the region that comes from Ferry.
  if constexpr (requires { route.peer; }) {
    if (plan.pool != 0) {
      auto pooled = run(PoolSource(route, plan));
      co_return co_await std::move(pooled);
    }
  }
  FERRY_CO_TRY(Buffer buffer, payload_for(plan));
  auto test = plan.size <= largest_copied && plan.cuda == 0
                  ? run(CopyingSource(route, std::move(buffer), plan.verify != 0))
                  : run(SharingSource(route, std::move(buffer), plan));
  co_return co_await std::move(test);
}

}  // namespace ferry::tools
