#include "services/top/service.hpp"

#include <algorithm>
#include <future>

#include "actors/endpoint/state.hpp"
#include "core/runtime/waits.hpp"
#include "services/top/report.hpp"

namespace ferry::detail::top {
namespace {

/// A worker that has not answered after this long is reported as held.
constexpr std::chrono::seconds patience_with_workers{1};

/// The most calls that wait on one worker.
constexpr std::size_t most_samples = 16;

struct OpenSamples {
  std::vector<std::weak_ptr<Sample>> all;
};

}  // namespace

/// One call's answer, while the workers' reports come in. It is for the called worker's thread.
class Sample {
 public:
  explicit Sample(ActiveMessage call) : call_(std::move(call)) {}

  void expect(const WorkerState& worker, TimePoint asked_at) {
    workers_.emplace(worker.id(), Entry{worker.is_local(), asked_at});
  }

  /// Replies once every worker has answered or had its time.
  static void await(const std::shared_ptr<Sample>& self, Loop& loop) {
    self->timer_ =
        sleep_until(loop, Clock::now() + patience_with_workers).then([self](const Result<void>&) {
          self->reply();
        });
  }

  void add(std::uint64_t worker, std::string report) {
    workers_.at(worker).report = std::move(report);
    reply_if_settled();
  }

  void reply_if_settled() {
    const auto is_settled = [now = Clock::now()](const auto& each) {
      return !each.second.report.empty() || now - each.second.asked_at >= patience_with_workers;
    };
    if (std::ranges::all_of(workers_, is_settled)) timer_.cancel();
  }

 private:
  struct Entry {
    bool local;
    TimePoint asked_at;
    std::string report = {};
  };

  void reply() {
    std::vector<std::string> reports;
    reports.reserve(workers_.size());
    for (const auto& [id, worker] : workers_) {
      reports.push_back(
          worker.report.empty()
              ? report_on_held_worker(id, worker.local, Clock::now() - worker.asked_at)
              : worker.report);
    }
    ignore(call_.reply(Buffer::adopt(report_on_process(reports))));
  }

  ActiveMessage call_;
  std::map<std::uint64_t, Entry> workers_;
  Future<void> timer_;
};

void Service::serve(WorkerState& worker) {
  if (worker.context().settings().top.empty()) return;
  Access::make<Worker>(worker.shared_from_this())
      .on_am(Tag("sample").in(Channel("ferry.top")),
             [self = shared_from_this()](ActiveMessage call) { self->on_call(std::move(call)); });
}

void Service::on_call(ActiveMessage call) {
  if (!call.is_call()) return;
  EndpointState& caller = *Access::state(call.sender);
  caller.make_observer();
  auto& open = caller.worker().service_state<OpenSamples>().all;
  std::erase_if(open, [](const auto& sample) { return sample.expired(); });
  if (open.size() == most_samples) {
    return ignore(call.fail(
        make_error(Errc::queue_full, "{} other calls of ferry top are waiting", most_samples)));
  }
  const auto sample = std::make_shared<Sample>(std::move(call));
  open.push_back(sample);
  Sample::await(sample, caller.loop());
  for (const auto& worker : caller.worker().context().workers())
    sample->expect(*worker, ask(worker, caller.loop(), sample));
  sample->reply_if_settled();
}

TimePoint Service::ask(const std::shared_ptr<WorkerState>& worker, Loop& asker,
                       const std::shared_ptr<Sample>& sample) {
  std::unique_lock lock(mutex_);
  const auto [entry, is_new] = questions_.try_emplace(worker->id(), Question{Clock::now()});
  Question& question = entry->second;
  std::erase_if(question.samples, [](const auto& each) { return each.second.expired(); });
  question.samples.emplace_back(Ref<Loop>(asker), sample);
  const TimePoint asked_at = question.asked_at;
  lock.unlock();
  if (is_new) worker->loop().post([self = shared_from_this(), worker] { self->answer(*worker); });
  return asked_at;
}

void Service::answer(const WorkerState& worker) {
  const std::string report = report_on_worker(worker.describe(), Clock::now());
  std::unique_lock lock(mutex_);
  const auto question = questions_.extract(worker.id());
  lock.unlock();
  for (const auto& [loop, waiting] : question.mapped().samples) {
    loop->post([weak = waiting, id = worker.id(), report] {
      if (const auto sample = weak.lock()) sample->add(id, report);
    });
  }
}

Result<void> listen_if_asked(ContextState& context) {
  const Settings& settings = context.settings();
  if (settings.top.empty() || settings.top == "on") return {};
  FERRY_TRY(const Worker worker, context.add_hidden_worker());
  worker.set_idle_mode(IdleMode::blocking);
  // The handler keeps the listener open, and is destroyed when the worker stops.
  const auto kept = std::make_shared<std::optional<Listener>>();
  const auto turn_away = [kept](ConnectionRequest request) {
    std::move(request).reject("this address serves only ferry top");
  };
  // A task may create a context, and cannot call `Future::wait`.
  const auto listening = std::make_shared<std::promise<Result<void>>>();
  auto outcome = listening->get_future();
  worker.listen(settings.top, turn_away)
      .timeout(settings.connect_timeout)
      .then([kept, listening](Result<Listener> listener) {
        if (!listener) return listening->set_value(listener.error().within("option \"top\""));
        kept->emplace(std::move(*listener));
        listening->set_value({});
      })
      .detach();
  return outcome.get();
}

}  // namespace ferry::detail::top
