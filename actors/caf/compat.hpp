#pragma once

#include <caf/actor_proxy.hpp>
#include <functional>

#include "ferry/actor/types.hpp"
#include "ferry/detail/list.hpp"

// What differs between CAF 0.17 and 1.x, behind names that do not.

namespace ferry::detail {

/// CAF makes a thread that has spawned an actor hold on to its system, and that system's destructor
/// waits until the thread lets go. This lets go.
void release_runtime_on_this_thread();

/// For a thread that is given the system, and so may come to hold on to it.
void release_runtime_at_thread_end();

/// Whether `ferry::configure` has seen the system's config.
bool is_configured(const caf::actor_system& system);

/// The scheduler's settings for a system that Ferry makes.
void make_frugal(caf::actor_system_config& config);

/// Calls `on_exit`, on the thread of `actor`, if that exits while this object lives. It needs no
/// actor of its own, as a monitor would. A null actor never exits.
class ExitWatch : Immovable {
 public:
  ExitWatch(caf::strong_actor_ptr actor, std::function<void(const caf::error&)> on_exit);
  ~ExitWatch();

 private:
  caf::strong_actor_ptr actor_;
};

/// A place where CAF can run actors.
class Runner : public CafContext {
 public:
  explicit Runner(caf::actor_system& system);

  /// It takes over one reference to `actor`.
  virtual void run(caf::resumable* actor) = 0;

 protected:
  /// Handles up to `most` messages. True if there are more, and the reference is still held.
  /// Whoever is sent a message meanwhile goes to CAF's scheduler.
  bool resume(caf::resumable* actor, std::size_t most);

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

/// An actor with no mailbox and no thread: its messages are handled by whoever sends them.
class Mailless : public caf::actor_proxy {
 public:
  using actor_proxy::actor_proxy;
  using actor_proxy::enqueue;

  Enqueued enqueue(caf::mailbox_element_ptr element, CafContext* context) final;

  /// Tells its monitors and links, once.
  void terminate(caf::error reason) { cleanup(std::move(reason), nullptr); }

  [[nodiscard]] bool has_terminated() const { return getf(is_terminated_flag); }

  /// Whether anything monitors it, is linked to it or is attached to it.
  [[nodiscard]] bool is_observed();

  // A `proxy_registry` only ever lends these out.
  void kill_proxy(CafContext* /*context*/, caf::error /*reason*/) final {}
  [[nodiscard]] const char* name() const final { return "ferry.proxy"; }

 protected:
  /// Any thread, and perhaps with actors' locks held.
  virtual void on_message(caf::strong_actor_ptr sender, caf::message_id id,
                          caf::message message) = 0;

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

/// Whether this copy of a message that is not empty is the only one.
bool is_last_copy(const caf::message& message);

/// The base class that has `link_to` and `unlink_from`.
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

/// Makes an actor answer a message that it has no handler for with `complaint`, and ignore errors.
void be_tolerant(caf::event_based_actor& self, const Error& complaint);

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
