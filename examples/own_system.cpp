#include <ferry/actor.hpp>
#include <iostream>

struct Point {
  int x = 0;
  int y = 0;
};

template <class Inspector>
auto inspect(Inspector& f, Point& p) {
  return ferry::inspect_fields(f, p.x, p.y);
}

CAF_BEGIN_TYPE_ID_BLOCK(Shapes, caf::first_custom_type_id)
CAF_ADD_TYPE_ID(Shapes, (Point))
CAF_END_TYPE_ID_BLOCK(Shapes)

struct Config : caf::actor_system_config {
  Config() {
    ferry::configure(*this);
    ferry::add_types<caf::id_block::Shapes>(*this);
  }
};

// Members go in reverse order, so the context ends before its system.
struct Node {
  Config config;
  caf::actor_system system{config};
  ferry::Context context = ferry::attach(system).expect("attach");
  ferry::Worker worker = context.spawn_worker().expect("spawn a worker");
};

caf::behavior scaler(int factor) {
  return {[factor](Point p) { return Point{p.x * factor, p.y * factor}; }};
}

// Two nodes, which would usually be two processes.
int main() {
  Node host;
  Node guest;
  auto actor = host.system.spawn(scaler, 2);
  ferry::publish(host.context, "scaler", actor).expect("publish");
  auto keep = [](ferry::Endpoint peer) { std::move(peer).detach(); };
  auto listener = host.worker.listen("127.0.0.1:0", keep).wait().expect("listen");

  auto peer = guest.worker.connect(listener.address()).wait().expect("connect");
  auto remote = ferry::lookup(peer, "scaler").wait().expect("look the actor up");
  auto point = ferry::request<Point>(guest.worker, remote, Point{1, 2}).wait().expect("ask");
  std::cout << point.x << ' ' << point.y << '\n';
  // CAF keeps an actor whose handle has left the node, and its system would wait for it.
  caf::anon_send_exit(actor, caf::exit_reason::user_shutdown);
}
