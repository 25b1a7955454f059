#pragma once

#include "actors/caf/compat.hpp"
#include "core/runtime/loop.hpp"

namespace ferry::detail {

/// Calls `on_exit` from a loop's ready queue if `actor` exits, or its connection is lost, while
/// this object lives. It is for that loop's thread, and `on_exit` may destroy it.
class ExitNotice : Immovable {
 public:
  using OnExit = std::function<void(const caf::error&)>;

  ExitNotice(Loop& loop, caf::strong_actor_ptr actor, OnExit on_exit)
      : on_exit_(std::make_shared<OnExit>(std::move(on_exit))),
        watch_(std::move(actor), [home = Ref<Loop>(loop),
                                  wanted = std::weak_ptr(on_exit_)](const caf::error& reason) {
          home->post([&its_loop = *home, wanted, reason] {
            its_loop.defer([wanted, reason] {
              if (const auto call = wanted.lock()) (*call)(reason);
            });
          });
        }) {}

 private:
  std::shared_ptr<OnExit> on_exit_;
  ExitWatch watch_;
};

}  // namespace ferry::detail
