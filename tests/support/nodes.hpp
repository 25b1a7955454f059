#pragma once

#include <ferry/actor.hpp>

#include "tests/support/pair.hpp"

// Actors and types for the tests, and processes that have them.

namespace ferry::testing {

struct Parcel {
  std::string label;
  Bytes bytes;
  std::vector<BufferCell> buffers;
  TensorCell tensor;
};

template <class Inspector>
auto inspect(Inspector& inspector, Parcel& parcel) {
  return inspect_fields(inspector, parcel.label, parcel.bytes, parcel.buffers, parcel.tensor);
}

/// Added on the test's side alone.
struct Stranger {
  int number = 0;
};

template <class Inspector>
auto inspect(Inspector& inspector, Stranger& stranger) {
  return inspect_fields(inspector, stranger.number);
}

using Adder = TypedActor<caf::result<std::int32_t>(std::int32_t, std::int32_t)>;

}  // namespace ferry::testing

// NOLINTBEGIN(readability-identifier-naming)
CAF_BEGIN_TYPE_ID_BLOCK(tests, caf::first_custom_type_id)
CAF_ADD_TYPE_ID(tests, (ferry::testing::Parcel))
CAF_ADD_TYPE_ID(tests, (ferry::testing::Adder))
CAF_END_TYPE_ID_BLOCK(tests)

CAF_BEGIN_TYPE_ID_BLOCK(strangers, caf::id_block::tests::end)
CAF_ADD_TYPE_ID(strangers, (ferry::testing::Stranger))
CAF_END_TYPE_ID_BLOCK(strangers)
// NOLINTEND(readability-identifier-naming)

namespace ferry::testing {

/// Answers a number or a `Parcel` with the same, and takes these orders:
///   ("quit", text)     exits with `refused` and that text
///   ("hold")           never answers
///   ("keep", actor)    keeps the handle; ("give") answers with it
///   ("pass", number)   delegates the number to the kept actor
///   ("link", actor), ("unlink", actor), ("pid")
///   ("burst", actor)   sends it 0 to 9,999 in messages of mixed sizes, and exits
caf::behavior servant(caf::event_based_actor* self, std::int32_t unused);

Adder::behavior_type adder(std::int32_t bonus);

/// A context with the types above. Other nodes can spawn "servant" and "adder" in it.
struct ActorNode {
  explicit ActorNode(const Options& options = {}, bool knows_strangers = true);

  template <class T = void, class Handle, class... Args>
  Future<T> ask(const Handle& actor, Args&&... args) const {
    return request<T>(worker, actor, std::forward<Args>(args)...);
  }

  Context context;
  Worker worker;
};

/// A process that listens, and publishes "servant" on CAF's scheduler, "pinned" and "adder".
struct Remote {
  Remote(const ActorNode& node, const Options& options, const std::string& where = "127.0.0.1:0",
         const std::vector<std::string>& launcher = {});
  Remote(const Remote&) = delete;
  Remote& operator=(const Remote&) = delete;
  ~Remote() { process.kill(); }

  [[nodiscard]] caf::actor actor(const char* name = "servant") const {
    return ok(lookup(endpoint, name));
  }

  Process process;
  std::string address;
  Endpoint endpoint;
};

/// Stands outside any actor, and sees what one would be sent.
class Observer {
 public:
  explicit Observer(const ActorNode& node) : self(system_of(node.context)) {}

  [[nodiscard]] caf::actor handle() const { return caf::actor_cast<caf::actor>(self); }
  [[nodiscard]] Error next_down() const;
  [[nodiscard]] Error next_exit() const;
  [[nodiscard]] bool hears_nothing() const;

  caf::scoped_actor self;
};

}  // namespace ferry::testing
