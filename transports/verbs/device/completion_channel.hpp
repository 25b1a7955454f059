#pragma once

#include "core/runtime/loop.hpp"
#include "transports/verbs/device/domain.hpp"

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

}  // namespace ferry::detail::verbs
