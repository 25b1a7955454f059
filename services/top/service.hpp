#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "actors/worker/state.hpp"

namespace ferry::detail::top {

class Sample;

/// Answers `ferry top` for one context. Any of its workers can be called, and then asks them all to
/// describe themselves. Calls work from any thread.
class Service : public std::enable_shared_from_this<Service> {
 public:
  /// Has `worker` answer the call, if the `top` option is set.
  void serve(WorkerState& worker);

 private:
  /// A worker has at most one, so one that is stuck does not gather them in its inbox.
  struct Question {
    TimePoint asked_at;
    std::vector<std::pair<Ref<Loop>, std::weak_ptr<Sample>>> samples = {};
  };

  void on_call(ActiveMessage call);
  /// Returns the time since which `worker` has owed an answer.
  TimePoint ask(const std::shared_ptr<WorkerState>& worker, Loop& asker,
                const std::shared_ptr<Sample>& sample);
  void answer(const WorkerState& worker);

  std::mutex mutex_;
  std::map<std::uint64_t, Question> questions_;  ///< By the worker's id.
};

/// If the `top` option is an address, listens there on a worker that runs no user code.
Result<void> listen_if_asked(ContextState& context);

}  // namespace ferry::detail::top
