// The message forms of streams, remote memory and a worker's own operations.

#include <ferry/actor.hpp>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

template <class T>
T contents_of(const Cell<T>& cell) {
  auto value = cell.take();
  if (!value) fail_test("the cell is empty", __FILE__, __LINE__);
  return std::move(*value);
}

struct TwoEnds {
  template <class T = void, class... Args>
  Future<T> ask(const Endpoint& endpoint, const Args&... args) const {
    return request<T>(node.worker, actor_of(endpoint), args...);
  }

  template <class T = void, class... Args>
  Future<T> ask_worker(const Args&... args) const {
    return request<T>(node.worker, actor_of(node.worker), args...);
  }

  Node node{each_link()};
  Loopback ends{node.worker};
};

struct OpenRegion : TwoEnds {
  template <class T = void, class Atom, class... Args>
  Future<T> access(Atom atom, const Args&... args) const {
    return ask<T>(ends.client, atom, remote, args...);
  }

  std::string text_at(std::uint64_t offset, std::uint64_t size) const {
    return text_of(contents_of(ok(access<BufferCell>(caf::get_atom_v, offset, size))));
  }

  Region region = ok(node.worker.allocate_region(4 * kib));
  Cell<RemoteRegion> remote =
      ok(ask<Cell<RemoteRegion>>(ends.client, open_atom_v, ok(region.grant(Rights::read_write))));
};

}  // namespace

TEST_CASE_FIXTURE(TwoEnds, "a stream is written and read by messages") {
  fails(ask<BufferCell>(ends.server, stream_read_atom_v, caf::timespan(1ms)), Errc::timed_out);
  ok(ask(ends.client, stream_write_atom_v, Bytes::copy_of("one ")));
  ok(ask(ends.client, stream_write_atom_v, BufferCell(Buffer::copy_of("two three"))));
  ok(ask(ends.client, stream_finish_atom_v));
  fails(ask(ends.client, stream_write_atom_v, Bytes::copy_of("late")), Errc::closed);

  const BufferCell six(ok(Buffer::allocate(6)));
  CHECK(text_of(contents_of(ok(ask<BufferCell>(ends.server, stream_read_exact_atom_v, six)))) ==
        "one tw");
  const BufferCell too_large(ok(Buffer::allocate(100)));
  fails(ask<BufferCell>(ends.server, stream_read_exact_atom_v, too_large), Errc::too_short);
  CHECK(contents_of(too_large).size() == 100);
  const BufferCell two(ok(Buffer::allocate(2)));
  CHECK(text_of(contents_of(ok(ask<Cell<Read>>(ends.server, stream_read_atom_v, two))).buffer) ==
        "o ");
  CHECK(text_of(contents_of(ok(ask<BufferCell>(ends.server, stream_read_atom_v)))) == "three");
  CHECK(contents_of(ok(ask<BufferCell>(ends.server, stream_read_atom_v))).empty());
}

TEST_CASE_FIXTURE(OpenRegion, "remote memory is put and got by messages") {
  ok(access(caf::put_atom_v, std::uint64_t{64}, Bytes::copy_of("hello ")));
  ok(access(caf::put_atom_v, std::uint64_t{70}, BufferCell(Buffer::copy_of("world")),
            Signal{0, 5}));
  CHECK(ok(region.wait_until(0, 5)) == 5);
  CHECK(text_at(64, 11) == "hello world");
  const BufferCell target(ok(Buffer::allocate(5)));
  CHECK(text_of(contents_of(ok(access<BufferCell>(caf::get_atom_v, std::uint64_t{70}, target)))) ==
        "world");

  const Cell<Region> local(ok(node.worker.allocate_region(kib)));
  ok(access(caf::get_atom_v, local, std::vector<Transfer>{{0, 70, 5}, {5, 64, 5}}));
  ok(access(caf::put_atom_v, local, std::vector<Transfer>{{0, 128, 10}}, Signal{0, 1}));
  CHECK(ok(region.wait_until(0, 6)) == 6);
  CHECK(text_at(128, 10) == "worldhello");
}

TEST_CASE_FIXTURE(OpenRegion, "atomics by message take the width of their operands") {
  const std::uint64_t word = 8;
  CHECK(ok(access<std::uint64_t>(atomic_atom_v, word, AtomicOp::add, 1UL << 40)) == 0);
  CHECK(ok(access<std::uint32_t>(atomic_atom_v, word, AtomicOp::add, 3U)) == 0);
  CHECK(ok(access<std::uint32_t>(compare_swap_atom_v, word, 3U, 4U)) == 3);
  CHECK(ok(access<std::uint64_t>(compare_swap_atom_v, word, 0UL, 0UL)) == (1UL << 40) + 4);
}

TEST_CASE_FIXTURE(OpenRegion, "a bad access by message names its cause and keeps the buffer") {
  const BufferCell data(Buffer::copy_of("data"));
  fails(access(caf::put_atom_v, std::uint64_t{4 * kib}, data), Errc::invalid_argument);
  check_mentions(fails(ask(ends.server, caf::put_atom_v, remote, std::uint64_t{0}, data),
                       Errc::invalid_argument),
                 "another endpoint");
  check_mentions(fails(access(caf::put_atom_v, 0, data), Errc::invalid_argument), "std::uint64_t");
  for (const int unknown : {0, 6, 7, 8}) {
    fails(access<std::uint64_t>(atomic_atom_v, 0UL, static_cast<AtomicOp>(unknown), 1UL),
          Errc::invalid_argument);
  }
  const RemoteRegion taken = contents_of(remote);
  check_mentions(fails(access(caf::put_atom_v, std::uint64_t{0}, data), Errc::invalid_argument),
                 "cell is empty");
  CHECK(text_of(contents_of(data)) == "data");
}

TEST_CASE_FIXTURE(TwoEnds, "messages are discarded and actors described by message") {
  for (const char* text : {"a", "b"}) ok(ends.client.send_copy(1, text));
  ok(ends.client.flush());
  CHECK(ok(ask<std::uint64_t>(ends.server, discard_atom_v, Tag(1), caf::timespan(0))) == 2);
  CHECK(contents_of(ok(ask<Cell<EndpointInfo>>(ends.server, describe_atom_v))).id ==
        ends.server.id());
  const auto info =
      request<Cell<WorkerInfo>>(node.worker, actor_of(node.worker), describe_atom_v).wait();
  CHECK(contents_of(ok(info)).endpoints.size() == 2);
}

TEST_CASE_FIXTURE(TwoEnds, "a region is served by messages alone") {
  const Cell<Region> region(ok(node.worker.allocate_region(kib)));
  const auto key =
      contents_of(ok(ask_worker<Cell<RegionKey>>(grant_atom_v, region, Rights::write)));
  const auto part =
      contents_of(ok(ask_worker<Cell<RegionKey>>(grant_atom_v, region, Rights::read, 8UL, 16UL)));
  CHECK(ok(ends.client.open(part)).size() == 16);
  const std::vector<ByteRange> ranges{{64, 8}, {0, 4}};
  const auto list =
      contents_of(ok(ask_worker<Cell<RegionKey>>(grant_atom_v, region, Rights::read, ranges)));
  CHECK(ok(ends.client.open(list)).size() == 12);
  const RemoteRegion remote = ok(ends.client.open(key));
  fails(ask_worker<std::uint64_t>(wait_until_atom_v, region, 0UL, 1UL, caf::timespan(1ms)),
        Errc::timed_out);
  auto waiting = ask_worker<std::uint64_t>(wait_until_atom_v, region, 0UL, 1UL);
  ok(remote.put_copy(8, "data", Signal{0, 2}));
  CHECK(ok(waiting.wait()) == 2);
  ok(ask_worker(revoke_atom_v, region, key));
  fails(remote.put_copy(8, "late"), Errc::unauthorized);

  const Worker other = ok(node.context.spawn_worker());
  check_mentions(fails(request<BufferCell>(other, actor_of(other), close_atom_v, region),
                       Errc::invalid_argument),
                 "another worker");
  CHECK(text_of(contents_of(ok(ask_worker<BufferCell>(close_atom_v, region)))).substr(8, 4) ==
        "data");
  fails(ask_worker(revoke_atom_v, region, key), Errc::invalid_argument);
}

TEST_CASE_FIXTURE(TwoEnds, "a worker copies, connects and holds a transport by messages") {
  const BufferCell target(ok(Buffer::allocate(4)));
  CHECK(text_of(contents_of(
            ok(ask_worker<BufferCell>(copy_atom_v, Bytes::copy_of("four"), target)))) == "four");

  const auto address = ok(ask_worker<Cell<WorkerAddress>>(worker_address_atom_v));
  ok(contents_of(ok(ask_worker<Cell<Endpoint>>(connect_atom_v, address))).flush());
  CHECK(contents_of(address) == ok(node.worker.address()));
  const Listener picky = ok(node.worker.listen("127.0.0.1:0", [](ConnectionRequest incoming) {
    std::string greeting(reinterpret_cast<const char*>(incoming.greeting().data()),
                         incoming.greeting().size());
    std::move(incoming).reject("not " + greeting);
  }));
  check_mentions(
      fails(ask_worker<Cell<Endpoint>>(connect_atom_v, picky.address(), Bytes::copy_of("you")),
            Errc::refused),
      "not you");

  ok(ask(ends.server, close_atom_v, 1UL, CountFrom::now));
  ok(ask_worker(enable_transport_atom_v, ends.client.transport(), Direction::receive, false));
  ok(ends.client.send_copy(1, "held"));
  fails(ends.server.recv(1).timeout(20ms), Errc::timed_out);
  ok(ask_worker(enable_transport_atom_v, ends.client.transport(), Direction::receive, true));
  CHECK(text_of(ok(ends.server.recv(1))) == "held");
  fails(ends.client.recv(1), Errc::peer_closed);
}

}  // namespace ferry::testing
