#include <ferry/actor.hpp>
#include <iostream>

// An ordinary CAF actor that sends every message back, until the connection ends.
void echo_next(caf::event_based_actor* self, const caf::actor& endpoint) {
  self->request(endpoint, caf::infinite, ferry::recv_atom_v, ferry::any_tag)
      .then(
          [=](const ferry::MessageCell& cell) {
            if (auto message = cell.take()) {
              self->send(endpoint, ferry::send_atom_v, message->tag,
                         std::move(message->data).freeze());
            }
            echo_next(self, endpoint);
          },
          [=](const caf::error& ending) { self->quit(ending); });
}

int main() {
  auto context = ferry::Context::create().expect("start ferry");
  auto worker = context.spawn_worker().expect("spawn a worker");
  auto listener = worker.listen("127.0.0.1:0").wait().expect("listen");
  auto client = worker.connect(listener.address()).wait().expect("connect");
  auto server = listener.accept().wait().expect("accept");

  ferry::system_of(context).spawn(echo_next, ferry::actor_of(server));
  client.send_copy("greeting", "hello, actor").wait().expect("send");
  auto reply = client.recv("greeting").wait().expect("receive");
  std::cout << reply.data.text() << '\n';
}
