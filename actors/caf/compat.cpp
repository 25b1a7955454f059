#include "actors/caf/compat.hpp"

#include <algorithm>
#include <thread>

#include "core/diagnostics/error.hpp"
#include "ferry/actor/system.hpp"

namespace ferry {
namespace detail {

#if CAF_MAJOR_VERSION == 0

namespace {
void drop_hold_on_system() { caf::logger::set_current_actor_system(nullptr); }
}  // namespace

Runner::Runner(caf::actor_system& system) : CafContext(&system), outbound_(&system) {}

void Runner::schedule_on_system(caf::resumable* actor) { outbound_.exec_later(actor); }

void Runner::Outbound::exec_later(caf::resumable* actor) { system().scheduler().enqueue(actor); }

void InlineActor::enqueue(caf::mailbox_element_ptr element, CafContext* /*context*/) {
  if (element->stages.empty()) {
    if (try_take(*element)) return;
    return on_message(std::move(element->sender), element->mid, element->move_content_to_message());
  }
  if (!element->sender) return;
  const Error refusal(Errc::unsupported, "a composed actor cannot have a stage on another node");
  deliver(element->sender, nullptr, element->mid.response_id(),
          caf::make_message(to_caf_error(refusal)));
}

caf::mailbox_element_ptr make_element(caf::strong_actor_ptr sender, caf::message_id id,
                                      caf::message message) {
  return caf::make_mailbox_element(std::move(sender), id, {}, std::move(message));
}

using Unhandled = caf::message_view;
using UnhandledResult = caf::result<caf::message>;

#else

namespace {
void drop_hold_on_system() { caf::logger::current_logger(nullptr); }
}  // namespace

Runner::Runner(caf::actor_system& system) : outbound_(system) {}

void Runner::schedule_on_system(caf::resumable* actor) { outbound_.schedule(actor); }

bool InlineActor::enqueue(caf::mailbox_element_ptr element, CafContext* /*context*/) {
  if (try_take(*element)) return true;
  on_message(std::move(element->sender), element->mid, std::move(element->payload));
  return true;
}

caf::mailbox_element_ptr make_element(caf::strong_actor_ptr sender, caf::message_id id,
                                      caf::message message) {
  return caf::make_mailbox_element(std::move(sender), id, std::move(message));
}

using Unhandled = caf::message;
using UnhandledResult = caf::skippable_result;

#endif

// CAF keeps a thread's reference to the system in a thread-local pointer. At thread exit that
// pointer is released but not cleared, and a static `Context` that shuts down later would use it
// again. `release` is constructed after CAF's pointer, so it is destroyed first and clears it.
void release_runtime_at_thread_end() {
  struct Release : Immovable {
    ~Release() { drop_hold_on_system(); }
  };
  caf::logger::current_logger();
  thread_local const Release release;
}

void release_runtime_on_this_thread() {
  release_runtime_at_thread_end();
  drop_hold_on_system();
}

// CAF's default scheduler, work stealing, polls: an idle context would wake several hundred times a
// second. Work sharing sleeps instead.
void use_sleeping_scheduler(caf::actor_system_config& config) {
  const unsigned threads = std::clamp(std::thread::hardware_concurrency(), 2U, 4U);
#if CAF_MAJOR_VERSION == 0
  config.set("scheduler.policy", caf::atom("sharing"));
  config.set("scheduler.max-threads", threads);
#else
  config.set("caf.scheduler.policy", "sharing");
  config.set("caf.scheduler.max-threads", threads);
#endif
}

// CAF's defaults are to terminate an actor that receives an error, and to print unknown messages.
void survive_stray_messages(caf::event_based_actor& self, const Error& refusal) {
  self.set_error_handler([](caf::error&) {});
  self.set_default_handler([refusal](caf::scheduled_actor*, Unhandled&) -> UnhandledResult {
    return to_caf_error(refusal);
  });
}

bool Runner::resume(caf::resumable* actor, std::size_t most) {
  if (actor->resume(&outbound_, most) == caf::resumable::resume_later) return true;
  intrusive_ptr_release(actor);
  return false;
}

void InlineActor::interrupt(const caf::error& reason) {
  caf::attachable_ptr observers;
  exclusive_critical_section([&] {
    observers.swap(attachables_head_);
    if (can_be_reached()) return;
    fail_state_ = reason;
    setf(is_terminated_flag);
  });
  for (; observers; observers = std::move(observers->next))
    observers->actor_exited(reason, nullptr);
}

void InlineActor::update_state() {
  exclusive_critical_section([this] {
    if (can_be_reached()) unsetf(is_terminated_flag);
  });
}

bool InlineActor::is_observed() {
  return exclusive_critical_section([this] { return attachables_head_ != nullptr; });
}

ExitWatch::ExitWatch(caf::strong_actor_ptr actor, std::function<void(const caf::error&)> on_exit)
    : actor_(std::move(actor)) {
  struct Attached final : caf::attachable {
    Attached(const ExitWatch* its_watch, std::function<void(const caf::error&)> callback)
        : watch(its_watch), call(std::move(callback)) {}
    void actor_exited(const caf::error& reason, CafContext* /*host*/) override { call(reason); }
    bool matches(const token& what) override {
      return what.subtype == token::anonymous && what.ptr == watch;
    }
    const ExitWatch* watch;
    std::function<void(const caf::error&)> call;
  };
  if (actor_) actor_->get()->attach(std::make_unique<Attached>(this, std::move(on_exit)));
}

ExitWatch::~ExitWatch() {
  if (actor_) actor_->get()->detach({caf::attachable::token::anonymous, this});
}

}  // namespace detail

std::string_view caf_version() noexcept {
  static const std::string text =
      fmt::format("{}.{}.{}", CAF_MAJOR_VERSION, CAF_MINOR_VERSION, CAF_PATCH_VERSION);
  return text;
}

// The continuation is delivered as the response to a request id that was reserved but never sent.
std::function<void(std::function<void()>)> in_actor(caf::scheduled_actor* self) {
  const auto id = self->new_request_id(caf::message_priority::normal).response_id();
  self->add_multiplexed_response_handler(
      id, caf::behavior{[](const detail::Resume& resume) { resume.call(); }});
  return [actor = caf::strong_actor_ptr(self->ctrl()), id](std::function<void()> call) {
    detail::deliver(actor, nullptr, id, caf::make_message(detail::Resume{std::move(call)}));
  };
}

}  // namespace ferry
