#include "tests/support/nodes.hpp"

#include <unistd.h>

#include <iostream>

namespace ferry::testing {
namespace {

void send_burst(caf::event_based_actor* self, const caf::actor& to) {
  for (std::int32_t number = 0; number < 10'000; ++number)
    self->send(to, number, pattern(number % 500 == 0 ? 600 * kib : 3).freeze());
  self->quit();
}

void publish_and_wait(const std::vector<std::string>& arguments) {
  const ActorNode node({}, false);
  // The worker's own actors get their ids first, so that every run gives the servant the same.
  ok(node.worker.describe());
  ok(publish(node.context, "servant", spawn(node.context, servant, 0)));
  ok(publish(node.context, "pinned", ok(spawn(node.worker, servant, 0))));
  ok(publish(node.context, "adder", ok(spawn(node.worker, adder, 0))));
  // Dials the address, and has the servant keep the servant there.
  node.worker.on_am("fetch", [&node](ActiveMessage order) -> Task<Result<Buffer>> {
    FERRY_CO_TRY(const Endpoint other, co_await node.worker.connect(order.data.text()));
    FERRY_CO_TRY(const caf::actor far, co_await lookup(other, "servant"));
    FERRY_CO_TRY(publish(node.context, "far", far));
    co_return Buffer();
  });
  const Listener listener =
      ok(node.worker.listen(arguments[0], [](Endpoint peer) { std::move(peer).detach(); }));
  std::cout << listener.address() << '\n' << std::flush;
  ok(node.worker.recv("exit"));
}

std::vector<std::string> remote_command(std::vector<std::string> launcher,
                                        const std::string& where) {
  for (std::string& word : command_for(publish_and_wait, {where}))
    launcher.push_back(std::move(word));
  return launcher;
}

}  // namespace

caf::behavior servant(caf::event_based_actor* self, std::int32_t /*unused*/) {
  const auto kept = std::make_shared<caf::actor>();
  const auto held = std::make_shared<std::vector<caf::response_promise>>();
  self->attach_functor([kept, held] {
    *kept = nullptr;
    held->clear();
  });
  return {
      [](std::int32_t number) { return number; },
      [](const Parcel& parcel) { return parcel; },
      [=](const std::string& order) {
        auto promise = self->make_response_promise();
        if (order == "give") promise.deliver(*kept);
        if (order == "pid") promise.deliver(std::int32_t{::getpid()});
        if (order == "hold") held->push_back(promise);
      },
      [=](const std::string& /*quit*/, const std::string& text) {
        self->quit(to_caf_error({Errc::refused, text}));
      },
      [=](const std::string& /*pass*/, std::int32_t number) {
        return self->delegate(*kept, number);
      },
      [=](const std::string& order, const caf::actor& other) {
        if (order == "keep") *kept = other;
        if (order == "link") self->link_to(other);
        if (order == "unlink") self->unlink_from(other);
        if (order == "burst") send_burst(self, other);
      },
  };
}

Adder::behavior_type adder(std::int32_t bonus) {
  return {[bonus](std::int32_t left, std::int32_t right) { return left + right + bonus; }};
}

ActorNode::ActorNode(const Options& options, bool knows_strangers)
    : context(ok(create_context(
          [knows_strangers](caf::actor_system_config& config) {
            add_types<caf::id_block::tests>(config);
            if (knows_strangers) add_types<caf::id_block::strangers>(config);
            config.add_actor_type("servant", servant).add_actor_type("adder", adder);
          },
          config_with(options)))),
      worker(ok(context.spawn_worker())) {}

Remote::Remote(const ActorNode& node, const Options& options, const std::string& where,
               const std::vector<std::string>& launcher)
    : process(remote_command(launcher, where), {environment_with(options)}),
      address(process.read_line().value_or("")),
      endpoint(ok(node.worker.connect(address))) {}

Error Observer::next_down() const {
  caf::error reason;
  self->receive([&reason](const caf::down_msg& down) { reason = down.reason; });
  return from_caf_error(reason);
}

Error Observer::next_exit() const {
  caf::error reason;
  self->receive([&reason](const caf::exit_msg& exit) { reason = exit.reason; });
  return from_caf_error(reason);
}

bool Observer::hears_nothing() const { return !self->has_next_message(); }

}  // namespace ferry::testing
