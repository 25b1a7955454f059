#pragma once

#include "core/runtime/loop.hpp"
#include "transports/verbs/domain.hpp"

namespace ferry::detail::verbs {

/// Wakes a loop for the completion queues that were armed. Each queue's context is its `Poller`.
class CompletionChannel final : FdWatch {
 public:
  static Result<std::shared_ptr<CompletionChannel>> open(Loop& loop,
                                                         std::shared_ptr<Domain> domain);

  CompletionChannel(Loop& its_loop, std::shared_ptr<Domain> its_domain) noexcept
      : loop(its_loop), domain(std::move(its_domain)) {}
  ~CompletionChannel() { unwatch(); }

  [[nodiscard]] ibv_comp_channel* get() const noexcept { return channel_.get(); }

  Loop& loop;
  const std::shared_ptr<Domain> domain;

 private:
  std::size_t on_events(std::uint32_t events) noexcept override;

  Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
};

/// Watches a device for the events that end all its links.
class DeviceWatch final : FdWatch {
 public:
  /// `on_failure` is called once, and only signals.
  DeviceWatch(std::shared_ptr<Domain> domain, Function<void(const Error&)> on_failure) noexcept
      : domain_(std::move(domain)), on_failure_(std::move(on_failure)) {}
  ~DeviceWatch() { unwatch(); }

  Result<void> start(Loop& loop);

  /// The port whose loss counts.
  int port = 0;

 private:
  std::size_t on_events(std::uint32_t events) noexcept override;

  std::shared_ptr<Domain> domain_;
  Function<void(const Error&)> on_failure_;
};

}  // namespace ferry::detail::verbs
