#include "services/remote/service.hpp"

#include "services/remote/route/route.hpp"

namespace ferry::detail {
namespace {

class PacketHandler final : public Handler {
 public:
  using Handler::handle;

  Handled handle(ActiveMessage& message, Executor& /*worker*/) noexcept override {
    EndpointState& endpoint = *Access::state(message.sender);
    if (endpoint.upper_protocol() || Route::of(endpoint))
      static_cast<Route&>(*endpoint.upper_protocol()).on_active_message(message);
    return {};
  }
};

}  // namespace

void serve_actors(WorkerState& worker) {
  const HandlerTable::Entry entry{std::make_shared<PacketHandler>(), false,
                                  worker.context().settings().max_actor_message};
  worker.set_handler(packet_id_in(control_lane), entry);
  worker.set_handler(attachment_id_in(control_lane), entry);
}

}  // namespace ferry::detail
