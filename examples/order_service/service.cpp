// The two actors, and the members that host them.

#include <map>

#include "orders.hpp"

namespace orders {
namespace {

constexpr std::chrono::seconds journal_timeout{10};

struct ServiceState {
  void add(const std::string& order) {
    tickets.emplace(order, book.orders.size());
    book.orders.push_back(order);
  }

  Book book;
  std::map<std::string, std::int64_t> tickets;
};

}  // namespace

caf::behavior journal(caf::event_based_actor* /*self*/,
                      const std::shared_ptr<ferry::Topic>& recorded) {
  const auto book = std::make_shared<Book>();
  return {
      [book](open_atom) {
        ++book->epoch;
        return *book;
      },
      [book, recorded](std::int64_t epoch, const std::string& order) -> caf::result<std::int64_t> {
        if (epoch != book->epoch)
          return ferry::to_caf_error({ferry::Errc::refused, "a newer service has the journal"});
        book->orders.push_back(order);
        recorded->publish(order).detach();
        return static_cast<std::int64_t>(book->orders.size() - 1);
      },
  };
}

// `await` holds the other messages back until the journal has answered. A service that cannot reach
// its journal exits, and leaves the rest to its supervisor.
caf::behavior service(caf::event_based_actor* self, caf::actor journal) {
  const auto state = std::make_shared<ServiceState>();
  self->request(journal, journal_timeout, open_atom_v)
      .await(
          [state](const Book& book) {
            state->book.epoch = book.epoch;
            for (const std::string& order : book.orders) state->add(order);
          },
          [self](const caf::error& failure) { self->quit(failure); });
  return {
      [self, state, journal = std::move(journal)](const std::string& order) {
        auto answer = self->make_response_promise();
        if (const auto known = state->tickets.find(order); known != state->tickets.end())
          return answer.deliver(known->second);
        self->request(journal, journal_timeout, state->book.epoch, order)
            .await(
                [state, order, answer](std::int64_t ticket) mutable {
                  state->add(order);
                  answer.deliver(ticket);
                },
                [self, answer](const caf::error& failure) mutable {
                  answer.deliver(failure);
                  self->quit(failure);
                });
      },
      [state](get_atom) { return state->book; },
  };
}

ferry::Result<ferry::Context> make_context() {
  return ferry::create_context([](caf::actor_system_config& config) {
    ferry::add_types<caf::id_block::orders>(config);
    config.add_actor_type("service", service);
  });
}

ferry::Result<void> run_member(const std::string& directory, const std::string& name) {
  FERRY_TRY(const ferry::Context context, make_context());
  FERRY_TRY(const ferry::Worker worker, context.spawn_worker());
  const ferry::ClusterOptions options{
      .directory = directory, .name = name, .labels = {{"role", name == "store" ? name : "host"}}};
  FERRY_TRY(ferry::Cluster cluster, ferry::Cluster::join(worker, options).wait());
  const ferry::MemberEvents events = cluster.events();
  if (name == "store") {
    FERRY_TRY(ferry::Topic topic, ferry::Topic::open(cluster, "recorded"));
    FERRY_TRY(const caf::actor actor,
              ferry::spawn(worker, journal, std::make_shared<ferry::Topic>(std::move(topic))));
    FERRY_TRY(cluster.publish("journal", actor).wait());
  }
  while (true) {
    FERRY_TRY(const ferry::MemberEvent event, events.next().wait());
    if (event.member.name == "front" && event.kind != ferry::MemberEvent::Kind::joined)
      return std::move(cluster).leave().wait();
  }
}

}  // namespace orders
