#pragma once

#include <caf/actor_proxy.hpp>
#include <functional>

#include "ferry/actor/types.hpp"
#include "ferry/detail/list.hpp"

// Hides the differences between CAF 0.17 and 1.x behind one set of names.

namespace ferry::detail {

/// A thread that has spawned an actor keeps a reference to the CAF system, and the system's
/// destructor waits for all such references. This drops the calling thread's reference.
void release_runtime_on_this_thread();

/// Drops that reference when the calling thread ends. Call it on a thread that is given the system,
/// because that thread may go on to spawn actors.
void release_runtime_at_thread_end();

/// Whether `ferry::configure` was called on the system's config.
bool is_configured(const caf::actor_system& system);

/// Sets the scheduler of a system that Ferry creates: two to four threads that sleep when idle.
void use_sleeping_scheduler(caf::actor_system_config& config);

/// Calls `on_exit` on the actor's thread if `actor` exits while this object lives. Unlike a
/// monitor, the observer need not be an actor. With a null actor, `on_exit` is never called.
class ExitWatch : Immovable {
 public:
  ExitWatch(caf::strong_actor_ptr actor, std::function<void(const caf::error&)> on_exit);
  ~ExitWatch();

 private:
  caf::strong_actor_ptr actor_;
};

/// A CAF execution context whose subclass decides on which thread, and when, an actor runs.
class Runner : public CafContext {
 public:
  explicit Runner(caf::actor_system& system);

  /// Runs or schedules `actor`, and takes over one reference to it.
  virtual void run(caf::resumable* actor) = 0;

 protected:
  /// Lets `actor` handle up to `most` messages. Returns true if more are waiting, in which case the
  /// caller keeps its reference. Actors that it sends messages to run on CAF's scheduler.
  bool resume(caf::resumable* actor, std::size_t most);

  /// Passes `actor`, and the reference to it, on to CAF's scheduler.
  void schedule_on_system(caf::resumable* actor);

 private:
#if CAF_MAJOR_VERSION == 0
  struct Outbound final : CafContext {
    using CafContext::CafContext;
    void exec_later(caf::resumable* actor) override;
  };

  void exec_later(caf::resumable* actor) final { run(actor); }

  Outbound outbound_;
#else
  struct Outbound final : CafContext {
    explicit Outbound(caf::actor_system& its_system) : system(its_system) {}
    void schedule(caf::resumable* actor) override { system.scheduler().schedule(actor); }
    void delay(caf::resumable* actor) override { schedule(actor); }
    void start() override {}
    void stop() override {}

    caf::actor_system& system;
  };

  void schedule(caf::resumable* actor) final { run(actor); }
  void delay(caf::resumable* actor) final { run(actor); }
  void start() final {}
  void stop() final {}

  Outbound outbound_;
#endif
};

/// An actor with no mailbox and no thread: each message is handled inline, on its sender's thread.
class InlineActor : public caf::actor_proxy {
 public:
  using actor_proxy::actor_proxy;
  using actor_proxy::enqueue;

  Enqueued enqueue(caf::mailbox_element_ptr element, CafContext* context) final;

  /// Notifies the actor's monitors and links of its exit. Later calls do nothing.
  void terminate(caf::error reason) { cleanup(std::move(reason), nullptr); }

  /// Notifies the actor's monitors and links, and removes them. It counts as terminated afterwards
  /// unless it `can_be_reached`.
  void interrupt(const caf::error& reason);
  /// Makes an actor that was interrupted take monitors and links again, if it `can_be_reached`.
  void update_state();

  [[nodiscard]] bool has_terminated() const { return getf(is_terminated_flag); }

  /// Whether anything monitors the actor, is linked to it or is attached to it.
  [[nodiscard]] bool is_observed();

  // Does nothing: Ferry owns these actors, so a `proxy_registry` must not end them.
  void kill_proxy(CafContext* /*context*/, caf::error /*reason*/) final {}
  [[nodiscard]] const char* name() const final { return "ferry.proxy"; }

  std::string given_name;  ///< Only for actor_names.cpp, under its lock.

 protected:
  /// Called on the sender's thread, possibly while CAF holds the locks of other actors.
  virtual void on_message(caf::strong_actor_ptr sender, caf::message_id id,
                          caf::message message) = 0;

  [[nodiscard]] virtual bool can_be_reached() const noexcept { return false; }

  /// Called like `on_message`, but first, and before a `caf::message` has been made of the element.
  /// If it returns true, the message has been dealt with.
  virtual bool try_take(const caf::mailbox_element& /*element*/) { return false; }

#if CAF_MAJOR_VERSION > 0
 private:
  void force_close_mailbox() final {}
#endif
};

caf::mailbox_element_ptr make_element(caf::strong_actor_ptr sender, caf::message_id id,
                                      caf::message message);

inline void deliver(const caf::strong_actor_ptr& to, caf::strong_actor_ptr sender,
                    caf::message_id id, caf::message message) {
  to->enqueue(make_element(std::move(sender), id, std::move(message)), nullptr);
}

/// Casts an actor to the base class that has `link_to` and `unlink_from`.
inline auto& linkable(const caf::strong_actor_ptr& actor) {
#if CAF_MAJOR_VERSION == 0
  return static_cast<caf::monitorable_actor&>(*actor->get());
#else
  return *actor->get();
#endif
}

inline bool has_exited(const caf::strong_actor_ptr& actor) {
  return actor->get()->getf(caf::abstract_actor::is_terminated_flag);
}

/// Makes an actor survive stray messages: it ignores errors, and answers a message that it has no
/// handler for with the error `refusal`.
void survive_stray_messages(caf::event_based_actor& self, const Error& refusal);

/// Monitors `other`. Its down message goes to the handler that `on_down` set.
inline void monitor(caf::event_based_actor& self, const caf::actor& other) { self.monitor(other); }

inline void on_down(caf::event_based_actor& self,
                    std::function<void(const caf::down_msg&)> handler) {
  self.set_down_handler([handler = std::move(handler)](caf::down_msg& down) { handler(down); });
}

inline void send_exit(const caf::actor& actor, const caf::error& reason) {
  caf::anon_send(actor, caf::exit_msg{{}, reason});
}

/// Answers with no value. A message that was not a request gets no answer.
inline void acknowledge(caf::response_promise& promise) {
#if CAF_MAJOR_VERSION == 0
  if (!promise.async()) promise.deliver(caf::unit);
#else
  promise.deliver();
#endif
}

}  // namespace ferry::detail
