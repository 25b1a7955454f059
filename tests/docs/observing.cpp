// The code about names in docs/observing.md and docs/actors.md, word for word.

#include <ferry/actor.hpp>

namespace snippets {

ferry::Task<ferry::Result<void>> load_cache(const ferry::Endpoint& peer);

void name_things(const ferry::Worker& worker, const ferry::Endpoint& peer,
                 const caf::actor& actor) {
  peer.set_name("prefill");
  worker.spawn(load_cache, peer.clone()).named("loader").detach();
  ferry::set_name(actor, "scheduler");
}

using Adder = ferry::TypedActor<caf::result<int>(int, int)>;

ferry::Future<int> add(const ferry::Worker& worker, const Adder& adder) {
  return ferry::typed_request(worker, adder, 1, 2);
}

}  // namespace snippets
