// Debian's CAF 0.17 is not built with ThreadSanitizer, which therefore cannot see the atomics that
// order its reference counts and its mailboxes. Every message between threads would look like a
// race, in Ferry's own code too, and a suppression wide enough for that would hide real ones.
//
// These definitions take the place of the shared library's, and show those orderings and no others.

#include <dlfcn.h>

#include <caf/actor_control_block.hpp>
#include <caf/blocking_actor.hpp>
#include <caf/ref_counted.hpp>
#include <caf/scheduled_actor.hpp>
#include <cstdlib>

// From <sanitizer/tsan_interface.h>, which the linter's compiler does not have.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void __tsan_acquire(void* address);
extern "C" void __tsan_release(void* address);
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace {

template <class Function>
Function* in_caf(const char* symbol) {
  void* function = ::dlsym(RTLD_NEXT, symbol);
  if (function == nullptr) std::abort();
  return reinterpret_cast<Function*>(function);
}

/// One step of an actor. It comes after the actor's last step, on whichever thread that ran, and
/// after the sending of the messages in its mailbox.
class Step {
 public:
  explicit Step(void* actor) : actor_(actor) { __tsan_acquire(actor_); }
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step() { __tsan_release(actor_); }

 private:
  void* actor_;
};

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
namespace caf {

void ref_counted::deref() const noexcept {
  if (rc_.fetch_sub(1, std::memory_order_acq_rel) == 1) request_deletion(true);
}

void intrusive_ptr_release_weak(actor_control_block* block) {
  if (block->weak_refs.fetch_sub(1, std::memory_order_acq_rel) == 1) block->block_dtor(block);
}

void intrusive_ptr_release(actor_control_block* block) {
  if (block->strong_refs.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  block->data_dtor(block->get());
  intrusive_ptr_release_weak(block);
}

void scheduled_actor::launch(execution_unit* unit, bool lazy, bool hide) {
  static auto* const original = in_caf<void(scheduled_actor*, execution_unit*, bool, bool)>(
      "_ZN3caf15scheduled_actor6launchEPNS_14execution_unitEbb");
  __tsan_release(this);
  original(this, unit, lazy, hide);
}

void scheduled_actor::enqueue(mailbox_element_ptr element, execution_unit* unit) {
  static auto* const original = in_caf<void(scheduled_actor*, mailbox_element_ptr,
                                            execution_unit*)>(
      "_ZN3caf15scheduled_actor7enqueueESt10unique_ptrINS_15mailbox_elementENS_6detail8disposerEE"
      "PNS_14execution_unitE");
  __tsan_release(this);
  original(this, std::move(element), unit);
}

bool scheduled_actor::activate(execution_unit* unit) {
  static auto* const original = in_caf<bool(scheduled_actor*, execution_unit*)>(
      "_ZN3caf15scheduled_actor8activateEPNS_14execution_unitE");
  const Step step(this);
  return original(this, unit);
}

scheduled_actor::activation_result scheduled_actor::reactivate(mailbox_element& element) {
  static auto* const original = in_caf<activation_result(scheduled_actor*, mailbox_element&)>(
      "_ZN3caf15scheduled_actor10reactivateERNS_15mailbox_elementE");
  const Step step(this);
  return original(this, element);
}

void blocking_actor::enqueue(mailbox_element_ptr element, execution_unit* unit) {
  static auto* const original = in_caf<void(blocking_actor*, mailbox_element_ptr, execution_unit*)>(
      "_ZN3caf14blocking_actor7enqueueESt10unique_ptrINS_15mailbox_elementENS_6detail8disposerEE"
      "PNS_14execution_unitE");
  __tsan_release(this);
  original(this, std::move(element), unit);
}

intrusive::task_result blocking_actor::mailbox_visitor::operator()(mailbox_element& element) {
  static auto* const original = in_caf<intrusive::task_result(mailbox_visitor*, mailbox_element&)>(
      "_ZN3caf14blocking_actor15mailbox_visitorclERNS_15mailbox_elementE");
  __tsan_acquire(self);
  return original(this, element);
}

}  // namespace caf
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

// CAF's work-stealing scheduler, which only an application's own system has, hands jobs over under
// spinlocks that are not seen either. A suppression matches any frame of a stack, so the
// scheduler's `run`, which is below every actor, must never be named here.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __tsan_default_suppressions() {
  return
      // These three only allocate and free a queue's nodes, on different threads.
      "race:caf::detail::double_ended_queue<caf::resumable>\n"
      "race:caf::scheduler::coordinator<caf::policy::work_stealing>::enqueue\n"
      "race:caf::scheduler::worker<caf::policy::work_stealing>::exec_later\n"
      // This one queues a job from its own stack, and the job locks a mutex there.
      "race:caf::scheduler::coordinator<caf::policy::work_stealing>::stop\n";
}
