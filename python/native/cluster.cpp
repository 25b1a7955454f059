#include "ferry/cluster.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "ferry/topic.hpp"
#include "python/native/borrow.hpp"
#include "python/native/module.hpp"
#include "python/native/operation.hpp"
#include "python/native/serving.hpp"

// Members, names and topics. Requests, replies and events are each one `Bytes`.

namespace ferry::python {
namespace {

struct Forwarding {
  Worker worker;
  IncomingQueue::Sender queue;
  std::size_t unanswered = 0;
};

/// The actor behind a name that Python has published.
caf::behavior forward_requests(caf::event_based_actor* self,
                               const std::shared_ptr<Forwarding>& state) {
  self->set_default_handler(caf::drop);
  return {[self, state](const Bytes& request) {
    auto answer = self->make_response_promise();
    if (state->unanswered >= Server::capacity) {
      answer.deliver(to_caf_error({Errc::queue_full, "the handler has 1,024 unanswered requests"}));
      return answer;
    }
    ++state->unanswered;
    auto incoming = std::make_unique<Incoming>();
    incoming->data = request;
    state->worker.spawn(hand_over(state->worker.clone(), state->queue.clone(), std::move(incoming)))
        .via(in_actor(self))
        .then([state, answer](Result<Bytes> reply) mutable {
          --state->unanswered;
          if (reply) {
            answer.deliver(std::move(*reply));
          } else {
            answer.deliver(to_caf_error(reply.error()));
          }
        });
    return answer;
  }};
}

/// It runs on the worker, since a thread that spawns an actor delays a shutdown until it has ended.
Task<Result<void>> spawn_and_publish(Cluster cluster, std::string name,
                                     std::shared_ptr<Forwarding> state,
                                     std::shared_ptr<caf::actor> actor) {
  FERRY_CO_TRY(*actor, spawn(state->worker, forward_requests, state));
  state.reset();
  co_return co_await cluster.publish(name, *actor);
}

nb::tuple publish_name(const Cluster& self, const Worker& worker, nb::handle name) {
  std::string text(text_of(name, "a name"));
  IncomingQueue queue(worker, Server::capacity);
  auto state = std::make_shared<Forwarding>(Forwarding{worker.clone(), queue.sender()});
  const auto actor = std::make_shared<caf::actor>();
  Operation publishing(
      worker.spawn(spawn_and_publish(self.clone(), std::move(text), std::move(state), actor)));
  const auto stop = [actor, home = std::make_shared<Worker>(worker.clone())] {
    home->post([actor] {
      if (*actor)
        caf::anon_send_exit(std::exchange(*actor, nullptr), caf::exit_reason::user_shutdown);
    });
  };
  return nb::make_tuple(Server(std::move(queue), stop), std::move(publishing));
}

Future<Cluster> join_cluster(const Worker& worker, const std::string& directory,
                             const std::string& name, const Labels& labels, nb::handle lease,
                             nb::handle timeout) {
  return Cluster::join(worker, {.directory = directory,
                                .name = name,
                                .labels = labels,
                                .lease = duration_of(lease, "lease"),
                                .timeout = duration_of(timeout, "timeout")});
}

nb::object python_member(const MemberInfo& member) {
  nb::dict labels;
  for (const auto& [key, value] : member.labels) labels[str_of(key)] = str_of(value);
  return nb::make_tuple(str_of(member.name), labels);
}

nb::object python_event(Result<MemberEvent> next) {
  const MemberEvent event = value_of(std::move(next));
  return nb::make_tuple(str_of(to_string(event.kind)), python_member(event.member));
}

void bind_topics(nb::module_& module) {
  nb::class_<Topic>(module, "Topic")
      .def("publish",
           [](const Topic& self, nb::handle data) { return self.publish(snapshot_of(data)); })
      .def("subscribe",
           [](const Topic& self, bool drops, nb::handle max_events, nb::handle max_bytes) {
             return self.subscribe({drops ? Overflow::drop : Overflow::hold,
                                    number_of(max_events, "max_events"),
                                    number_of(max_bytes, "max_bytes")});
           });
  nb::class_<Subscription>(module, "Subscription")
      .def("next", [](const Subscription& self) { return self.next<Bytes>(); })
      .def("dropped", &Subscription::dropped)
      .def("interruptions", &Subscription::interruptions)
      .def("unsubscribe", &Subscription::unsubscribe);
}

}  // namespace

void bind_cluster(nb::module_& module) {
  using Self = const Cluster&;
  module.def("join_cluster", join_cluster);
  module.def("host_directory", [](const Worker& worker, nb::handle address) {
    return host_directory(worker, text_of(address, "an address"));
  });
  nb::class_<Cluster>(module, "Cluster")
      .def("member", [](Self self) { return python_member(self.self()); })
      .def("members",
           [](Self self) {
             nb::list members;
             for (const MemberInfo& member : self.members()) members.append(python_member(member));
             return members;
           })
      .def("events", &Cluster::events)
      .def("publish", publish_name)
      .def("unpublish",
           [](Self self, nb::handle name) { return self.unpublish(text_of(name, "a name")); })
      .def("lookup",
           [](Self self, nb::handle name) { return self.lookup(text_of(name, "a name")); })
      .def("follow",
           [](Self self, nb::handle name) { return self.follow(text_of(name, "a name")); })
      .def("topic",
           [](Self self, nb::handle name) {
             return value_of(Topic::open(self, text_of(name, "a name")));
           })
      .def("leave", [](Self self) { return self.clone().leave(); });
  nb::class_<MemberEvents>(module, "MemberEvents").def("next", [](const MemberEvents& self) {
    return Operation(self.next(), python_event);
  });
  nb::class_<caf::actor>(module, "Actor")
      .def("request", [](const caf::actor& self, const Worker& worker, nb::handle data) {
        return request<Bytes>(worker, self, snapshot_of(data));
      });
  nb::class_<NameRef<>>(module, "NameRef")
      .def("request", [](const NameRef<>& self, nb::handle data) {
        return self.request<Bytes>(snapshot_of(data));
      });
  bind_topics(module);
}

}  // namespace ferry::python
