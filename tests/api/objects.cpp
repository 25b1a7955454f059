#include <sys/resource.h>

#include <ferry/actor.hpp>
#include <ferry/object.hpp>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

struct Order {
  std::string customer;
  std::map<std::string, std::vector<double>> prices;
  std::u16string note;

  friend bool operator==(const Order&, const Order&) = default;
};

template <class Inspector>
auto inspect(Inspector& inspector, Order& order) {
  return inspect_fields(inspector, order.customer, order.prices, order.note);
}

}  // namespace

TEST_CASE("an object with an inspect overload makes a round trip") {
  const Pair pair(each_link(), echo);
  for (const std::size_t count : {std::size_t{0}, std::size_t{100'000}}) {
    const Order order{"Zo\xc3\xab", {{"tea", std::vector(count, 2.5)}, {"", {}}}, u"note"};
    ok(send_object(pair.peer(), 1, order));
    fails(recv_object<std::vector<std::int64_t>>(pair.peer(), 1), Errc::wrong_type);
    CHECK(ok(recv_object<Order>(pair.peer(), 1)) == order);
  }
}

TEST_CASE("bytes that are not exactly one object are refused and take no memory") {
  const Buffer bytes = ok(serialize(Order{"name", {{"a", {1, 2}}}, u"x"}));
  for (std::size_t size = 0; size < bytes.size(); ++size)
    fails(deserialize<Order>(bytes.bytes().first(size)), Errc::wrong_type);
  check_mentions(fails(deserialize<std::string>(bytes.bytes()), Errc::wrong_type), "left over");
  const std::string_view claims_a_gibibyte = "\x80\x80\x80\x80\x04";
  fails(deserialize<std::vector<char>>(claims_a_gibibyte), Errc::wrong_type);
  fails(deserialize<std::u32string>(claims_a_gibibyte), Errc::wrong_type);
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  CHECK(usage.ru_maxrss < 900 * 1024);
}

TEST_CASE("an actor handles active messages and answers calls") {
  const Node node(each_link({{"handler_concurrency", "2"}, {"log_level", "error"}}));
  const Loopback ends(node.worker);
  const caf::actor handler =
      system_of(node.context)
          .spawn(
              [](caf::event_based_actor* self, int /*unused*/) -> caf::behavior {
                return {[self](am_atom, const Cell<ActiveMessage>& cell) {
                  if (auto message = cell.take()) {
                    if (message->data.empty()) self->quit();
                    message->reply(std::move(message->data)).detach();
                  }
                }};
              },
              0);
  on_am(node.worker, "echo", handler);
  std::vector<Future<Buffer>> calls;
  for (std::size_t size = 10; size > 0; --size)
    calls.push_back(ends.client.call("echo", pattern(size * 10 * kib)));
  for (auto& call : calls) CHECK(ok(call.wait()).size() % (10 * kib) == 0);
  ok(ends.client.call("echo", Buffer()));
  fails(ends.client.call("echo", pattern(1)), Errc::refused);
}

TEST_CASE("active messages and frames and tensors and keys have typed messages") {
  const Node node;
  const Loopback ends(node.worker);
  const caf::scoped_actor self(system_of(node.context));
  const auto ask = [&]<class T>(std::type_identity<T>, const Endpoint& endpoint,
                                const auto&... request) {
    std::optional<T> value;
    self->request(actor_of(endpoint), caf::infinite, request...)
        .receive([&](const Cell<T>& cell) { value = cell.take(); },
                 [](const caf::error& error) { FAIL(from_caf_error(error)); });
    return std::move(value).value();  // NOLINT(bugprone-unchecked-optional-access)
  };
  const caf::actor client = actor_of(ends.client);
  const Bytes data = Bytes::copy_of("data");
  caf::anon_send(client, am_send_atom_v, Tag(1), data, Bytes::copy_of("head"));
  caf::anon_send(client, send_atom_v, Tag(2), std::vector{data, data});
  caf::anon_send(client, send_atom_v, Tag(3),
                 Cell<Tensor>(ok(Tensor::allocate(ElementType::int8, {5}))));
  CHECK(ask(std::type_identity<ActiveProbe>(), ends.server, am_probe_atom_v, Tag(1)).size() == 4);
  CHECK(ask(std::type_identity<ActiveMessage>(), ends.server, am_recv_atom_v, any_tag)
            .header.size() == 4);
  CHECK(ask(std::type_identity<Frames>(), ends.server, recv_frames_atom_v, Tag(2)).frames.size() ==
        2);
  CHECK(ask(std::type_identity<Tensor>(), ends.server, recv_tensor_atom_v, Tag(3)).shape() ==
        Shape{5});
  node.worker.on_am(4, [](ActiveMessage message) { return std::move(message.data); });
  CHECK(ask(std::type_identity<Buffer>(), ends.client, call_atom_v, Tag(4), data).size() == 4);
  const Region region = ok(node.worker.allocate_region(24));
  CHECK(ask(std::type_identity<RemoteRegion>(), ends.client, open_atom_v,
            ok(region.grant(Rights::read)))
            .size() == 24);
}

}  // namespace ferry::testing
