#pragma once

#include <list>
#include <memory>
#include <vector>

#include "core/runtime/loop.hpp"

namespace ferry::detail::gpu {

/// GPU memory that the peer of an ended connection may still have mapped. Freeing it would be
/// undefined, so it is kept until that peer has shut its half of the socket, which it does when it
/// has unmapped everything, or when it dies. Calls are for the loop's thread.
class Quarantine final : Stoppable {
 public:
  using Memory = std::vector<std::shared_ptr<void>>;

  explicit Quarantine(Loop& loop) noexcept : loop_(loop) {}

  /// `memory` is dropped on the loop's thread. Without a socket to watch, it is never dropped.
  void hold(Result<Fd> socket, Memory memory);

  /// How many peers it waits for.
  [[nodiscard]] std::size_t size() const noexcept { return entries_.size(); }

 private:
  struct Entry final : FdWatch {
    Entry(Quarantine& its_owner, Fd its_socket, Function<void()> its_release) noexcept
        : owner(its_owner), socket(std::move(its_socket)), release(std::move(its_release)) {}
    ~Entry() { unwatch(); }

    std::size_t on_events(std::uint32_t events) noexcept override;

    Quarantine& owner;
    Fd socket;
    Function<void()> release;
  };

  void on_executor_close() noexcept override;

  Loop& loop_;
  std::list<Entry> entries_;
};

}  // namespace ferry::detail::gpu
