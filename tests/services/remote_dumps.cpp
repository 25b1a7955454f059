// What dumps, errors and a shutdown say about actors.

#include <future>
#include <mutex>

#include "tests/support/nodes.hpp"

namespace ferry::testing {
namespace {

/// Nothing reports that a message has joined a queue, so this asks until the dump has `part`.
std::string dump_with(const ActorNode& node, std::string_view part) {
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  std::string dump = node.context.dump();
  while (dump.find(part) == std::string::npos && std::chrono::steady_clock::now() < deadline) {
    ok(node.worker.sleep(1ms));
    dump = node.context.dump();
  }
  check_mentions(dump, part);
  return dump;
}

std::string at_line(int line) { return "remote_dumps.cpp:" + std::to_string(line); }

std::string text_of_actor(const caf::actor& actor, const std::string& name) {
  return "actor " + std::to_string(actor.id()) + " \"" + name + '"';
}

caf::behavior hold_one(caf::event_based_actor* self, const caf::actor& other) {
  set_name(self, "client");
  self->request(other, caf::infinite, std::string("hold")).then([] {}, [](const caf::error&) {});
  return {[](std::int32_t) {}};
}

/// Its first message holds its thread until `released` is ready.
caf::behavior blocker(caf::event_based_actor* /*self*/, const std::shared_future<void>& released,
                      std::promise<void>* entered) {
  return {[released, entered](const Bytes&) mutable {
    if (entered != nullptr) std::exchange(entered, nullptr)->set_value();
    released.wait();
  }};
}

/// A context's log, for any thread.
struct KeptLog {
  Config config() {
    return Config()
        .set("close_timeout", "1s")
        .log_to([kept = kept](LogLevel, std::string_view line) {
          const std::lock_guard lock(kept->first);
          kept->second += std::string(line) + '\n';
        });
  }
  [[nodiscard]] std::string text() const {
    const std::lock_guard lock(kept->first);
    return kept->second;
  }

  std::shared_ptr<std::pair<std::mutex, std::string>> kept =
      std::make_shared<std::pair<std::mutex, std::string>>();
};

// NOLINTNEXTLINE(performance-unnecessary-value-param): CAF 1 takes no references here.
caf::behavior many_arguments(std::string /*text*/, std::set<std::string> /*words*/, std::uint64_t) {
  return {};
}

}  // namespace

TEST_CASE("a dump shows unanswered requests and watches, with their lines") {
  const ActorNode node;
  const Remote remote(node, {});
  remote.endpoint.set_name("server");
  const caf::actor far = remote.actor();
  const std::string peer = " at \"server\" (" + remote.endpoint.peer_address() + ")";
  auto asking = request(std::cref(node.worker), far, std::string("hold"));
  const int line = __LINE__ - 1;
  auto watching = watch(remote.endpoint, "misspelt");
  std::vector<WaitInfo> waits = ok(node.worker.describe()).waits;
  REQUIRE(waits.size() == 2);
  CHECK(waits[0].who == "request");
  CHECK(waits[0].what == "an answer from " + text_of_actor(far, "servant") + peer);
  CHECK(waits[0].where.ends_with(at_line(line)));
  CHECK(waits[1].what == "an actor to be published as \"misspelt\"" + peer);
  CHECK(waits[1].where.ends_with(at_line(line + 2)));

  watching.cancel();
  const auto await = [](Future<void> future) -> Task<Result<void>> { co_return co_await future; };
  auto task = node.worker.spawn(await, std::move(asking)).named("asker");
  CHECK(dump_with(node, "task \"asker\"").find("request at") == std::string::npos);
  task.cancel();
  fails(std::move(task), Errc::cancelled);
  CHECK(ok(node.worker.describe()).waits.empty());

  const caf::actor client = spawn(node.context, hold_one, far);
  check_mentions(dump_with(node, text_of_actor(client, "client") + ": has waited"),
                 "the answer to a request to " + text_of_actor(far, "servant") + peer);
  caf::anon_send_exit(client, caf::exit_reason::kill);
  set_name(far, "re\tnamed");
  check_mentions(fails(node.ask(far, std::string("hold")).timeout(1ms), Errc::timed_out),
                 "the request to " + text_of_actor(far, "re\\x09named") + peer + " timed out");
}

TEST_CASE("both sides' dumps show the messages that wait for a slow actor") {
  const ActorNode sender;
  const ActorNode receiver;
  std::promise<void> release;
  const caf::actor slow = spawn(receiver.context, blocker, release.get_future().share(),
                                static_cast<std::promise<void>*>(nullptr));
  ok(publish(receiver.context, "slow", slow));
  const Listener listener = ok(receiver.worker.listen("127.0.0.1:0"));
  const Endpoint peer = ok(sender.worker.connect(listener.address()));
  const Endpoint accepted = ok(listener.accept());
  const caf::actor far = ok(lookup(peer, "slow"));
  const Bytes payload = pattern(mib).freeze();
  for (int count = 0; count < 20; ++count) caf::anon_send(far, payload);
  const auto watching = watch(peer, "misspelt");
  const std::string messages = " x message for " + text_of_actor(slow, "slow");
  check_mentions(dump_with(sender, "16" + messages + ", 1678"), "has not handled earlier ones");
  check_mentions(dump_with(receiver, "4" + messages + ", 419"), "is in its mailbox");
  dump_with(receiver, "watch of \"misspelt\" by the peer");
  release.set_value();
  ok(sender.ask(far, payload));
  CHECK(sender.context.dump().find(messages) == std::string::npos);
}

TEST_CASE("a shutdown that waits for actors names them") {
  std::promise<void> release;
  std::promise<void> entered;
  const std::shared_future<void> released = release.get_future();
  std::optional<Worker> held;
  // Each of the two waits for seconds, so they run side by side.
  auto with_pinned_actor = std::async(std::launch::async, [&] {
    KeptLog log;
    Context context = ok(Context::create(log.config()));
    const Worker& worker = held.emplace(ok(context.spawn_worker()));
    const caf::actor pinned = ok(spawn(worker, blocker, released, &entered));
    set_name(pinned, "stuck");
    // The worker lists the actor in a turn of its own, which the actor's first could come before.
    ok(worker.describe());
    caf::anon_send(pinned, Bytes());
    entered.get_future().wait();
    const std::string dump = context.dump(1ms);
    const Result<void> outcome = std::move(context).shutdown();
    return std::vector{text_of_actor(pinned, "stuck"), dump, log.text(),
                       outcome ? "" : outcome.error().message()};
  });
  KeptLog log;
  Context context = ok(Context::create(log.config()));
  std::vector<caf::actor> actors{spawn(context, servant, 0), spawn(context, servant, 0)};
  const int line = __LINE__ - 1;
  actors.push_back(system_of(context).spawn(servant, 0));
  set_name(actors[0], "keeper");
  const std::string list =
      text_of_actor(actors[0], "keeper") + ", actor " + std::to_string(actors[1].id());
  const Error error = fails(std::move(context).shutdown(), Errc::timed_out);
  for (const std::string& text : {error.message(), log.text()}) {
    check_mentions(text, list + " (spawned at ");
    check_mentions(text, at_line(line) + "), and 1 that CAF spawned directly");
  }
  actors.clear();
  const std::vector<std::string> texts = with_pinned_actor.get();
  for (const std::string& text : std::span(texts).subspan(1)) check_mentions(text, texts[0]);
  release.set_value();
  if (held) ok(std::move(*held).close());
}

TEST_CASE("a remote spawn with the wrong arguments lists both sets of types") {
  const ActorNode node;
  const Context other = ok(create_context([](caf::actor_system_config& config) {
    add_types<caf::id_block::tests>(config);
    config.add_actor_type("servant", servant).add_actor_type("adder", adder);
    config.add_actor_type("many", many_arguments);
    config.add_actor_type("lambda", [](std::int32_t) { return caf::behavior(); });
  }));
  const Listener listener = ok(ok(other.spawn_worker()).listen("127.0.0.1:0"));
  const Endpoint peer = ok(node.worker.connect(listener.address()));
  const auto refusal = [&peer](const char* type, const auto&... arguments) {
    return fails(spawn_remote(peer, type, arguments...), Errc::invalid_argument);
  };
  check_mentions(refusal("servant", std::string("one"), 2.0, Parcel()),
                 "takes (int32_t), and was given (std::string, double, ferry::testing::Parcel)");
  check_mentions(refusal("adder"), "\"adder\" takes (int32_t), and was given ()");
  check_mentions(refusal("many", std::int64_t{1}),
                 "takes (std::string, std::set<std::string>, uint64_t), and was given (int64_t)");
  check_mentions(refusal("lambda", true), "does not take the arguments (bool)");
}

TEST_CASE("a typed request has the type that the interface gives its answer") {
  using Divider = TypedActor<caf::result<std::int32_t, std::int32_t>(std::int32_t, std::int32_t),
                             caf::result<void>(std::string), caf::result<double>(double)>;
  const auto divider = [](std::int32_t /*unused*/) -> Divider::behavior_type {
    return {[](std::int32_t left, std::int32_t right) -> caf::result<std::int32_t, std::int32_t> {
              if (right == 0) return to_caf_error({Errc::invalid_argument, "by zero"});
              return {left / right, left % right};
            },
            [](const std::string&) {}, [](double whole) { return whole / 2; }};
  };
  const ActorNode node;
  const Divider actor = spawn(node.context, divider, 0);
  Future<double> half = typed_request(node.worker, actor, 3.0);
  CHECK(ok(std::move(half)) == 1.5);
  Future<void> nothing = typed_request(node.worker, actor, "text");
  ok(std::move(nothing));
  const std::int32_t seven = 7;
  CHECK((ok(typed_request(node.worker, actor, seven, 2)) == std::tuple(3, 1)));
  fails(typed_request(node.worker, actor, 1, 0), Errc::invalid_argument);
}

}  // namespace ferry::testing
