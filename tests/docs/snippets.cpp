// The code in the docs that is no whole program, word for word, in surroundings that compile.

#include <doctest/doctest.h>

#include <ferry/actor.hpp>
#include <ferry/cluster.hpp>
#include <ferry/testing.hpp>
#include <iostream>

using namespace std::chrono_literals;

namespace snippets {

constexpr std::size_t mib = 1 << 20;

void join_cluster(const ferry::Worker& worker, const caf::actor& actor) {
  ferry::ClusterOptions options{.directory = "127.0.0.1:7000", .labels = {{"role", "store"}}};
  ferry::Cluster cluster = ferry::Cluster::join(worker, options).wait().expect("join");
  cluster.publish("store", actor).wait().expect("publish");
  caf::actor found = cluster.lookup("store").wait().expect("look up");
}

caf::behavior scheduler(caf::event_based_actor* self, std::uint64_t fencing_number);

void use_cluster(const ferry::Worker& worker, const ferry::Cluster& cluster) {
  ferry::MemberEvents events = cluster.events();
  while (auto event = events.next().wait())
    std::cout << event->member.name << ' ' << to_string(event->kind) << '\n';

  ferry::NameRef<> store = cluster.follow("store");
  auto size = store.request<std::uint64_t>(caf::get_atom_v).timeout(5s).wait();

  const ferry::Placement where{.labels = {{"role", "store"}}, .publish_as = "store"};
  ferry::ChildSpec child{.name = "store",
                         .start = [&cluster, where] { return cluster.spawn(where, "store"); }};

  const auto start = [&worker](std::uint64_t fencing_number) {
    return ferry::spawn(worker, scheduler, fencing_number);
  };
  cluster.singleton("scheduler", start).wait().expect("offer");
}

void embedded_directory(const ferry::Worker& worker) {
  auto directory =
      ferry::host_directory(worker, "127.0.0.1:7000").wait().expect("host the directory");
}

void etcd_directory(const ferry::Worker& worker) {
  ferry::ClusterOptions options;
  options.directory = "etcds://a,b,c";
  options.etcd.prefix = "/shop/";
  options.etcd.ca_file = "/etc/etcd/ca.pem";
  auto cluster = ferry::Cluster::join(worker, options).wait().expect("join");
}

void configuration() {
  auto context = ferry::Context::create(ferry::Config().set("receive_budget", "2 MiB"));
}

ferry::Task<ferry::Result<void>> serve(ferry::Endpoint peer);

auto connections() {
  auto screen = [](ferry::ConnectionRequest request) -> ferry::Task<ferry::Result<void>> {
    if (request.greeting() != "version 2") {
      std::move(request).reject("this server speaks version 2");
      co_return {};
    }
    FERRY_CO_TRY(ferry::Endpoint peer, co_await std::move(request).accept());
    co_return co_await serve(std::move(peer));
  };
  return screen;
}

void fill(std::span<std::byte> bytes);

void messaging(const ferry::Worker& worker, const ferry::Endpoint& peer) {
  auto frame = worker.allocate_buffer(8 * mib).expect("allocate");
  fill(frame.bytes());
  peer.send("frame", std::move(frame)).wait().expect("send");
}

void discarding(const ferry::Endpoint& peer, std::uint64_t request_id) {
  peer.discard(request_id).timeout(1min).detach();  // the tokens of a request that was cancelled
}

void priority(const ferry::Endpoint& peer) {
  using ferry::Bytes;
  auto status = peer.call("status", Bytes(), {.delivery = ferry::Delivery::high_priority});
}

void revoking(const ferry::Region& region, const ferry::RegionKey& key) {
  while (region.revoke(key).wait() == ferry::Errc::timed_out) {
  }
}

void groups(const ferry::Worker& worker) {
  auto group = ferry::Group::join(worker).wait().expect("join");
  group.send_value((group.rank() + 1) % group.size(), "hello", group.rank()).detach();
  group.barrier().wait().expect("barrier");
  std::move(group).close().wait().expect("close");
}

caf::behavior store();

void supervisors(const ferry::Context& context, const ferry::Worker& worker,
                 const ferry::Endpoint& peer) {
  ferry::SupervisorSpec spec{
      .strategy = ferry::Strategy::rest_for_one,
      .children = {
          {.name = "store",
           .start = [&] { return ferry::spawn(context, store); },
           .publish_as = "store"},
          {.name = "indexer", .start = [&] { return ferry::spawn_remote(peer, "indexer"); }},
      }};
  caf::actor supervisor = ferry::spawn_supervisor(worker, spec).wait().expect("start");
}

float tensors() {
  auto matrix = ferry::Tensor::adopt({2, 3}, std::vector<float>{1, 2, 3, 4, 5, 6}).expect("adopt");
  std::span<float> elements = matrix.view<float>().expect("view");
  return elements[0];
}

void topology() {
  auto topology = ferry::Topology::discover().expect("discover the topology");
  auto nearest = topology.near_gpu("0000:3b:00.0").expect("find the GPU");
  for (const auto& device : nearest) std::cout << device.name << ' ' << device.distance << '\n';
}

void region_owner(const ferry::Worker& worker, const ferry::Endpoint& peer) {
  // The owner: 1 MiB of data, and a counter behind it.
  auto region = worker.allocate_region(mib + 8).expect("allocate");
  auto key = region.grant(ferry::Rights::read_write).wait().expect("grant");
  peer.send_value("key", key).wait().expect("send");
  region.wait_until(mib, 1).timeout(10s).wait().expect("wait for the signal");
}

void region_user(const ferry::Endpoint& owner, ferry::Buffer data) {
  // Its peer.
  auto key = owner.recv_value<ferry::RegionKey>("key").wait().expect("receive");
  auto remote = owner.open(key).wait().expect("open");
  remote.put(0, std::move(data), ferry::Signal{mib}).wait().expect("put");
}

void launch_kernel(void* output, ferry::CudaStream stream);

void gpu_memory(const ferry::Endpoint& peer, std::size_t size, ferry::CudaStream stream) {
  auto gpu = ferry::Device::named("cuda:0").expect("find the GPU");
  auto buffer = ferry::Buffer::allocate(size, gpu).expect("allocate");
  launch_kernel(buffer.data(), stream);
  auto sending = peer.send("result", std::move(buffer).after(stream));

  // The peer.
  auto message = peer.recv("result", ferry::default_allocator, gpu).wait().expect("receive");
}

void observing(const ferry::Worker& worker) {
  auto snapshot = worker.describe().wait().expect("describe");
  std::cout << snapshot.counters.bytes_sent << '\n' << ferry::to_prometheus(snapshot);
}

void logging() {
  auto config = ferry::Config().log_to([](ferry::LogLevel level, std::string_view line) {
    (level >= ferry::LogLevel::warn ? std::cerr : std::clog) << "ferry: " << line << '\n';
  });
}

void sending(const ferry::Endpoint& peer, const ferry::Endpoint& sender, ferry::Buffer buffer) {
  // The sender gives its buffer away, and then makes sure that the message has arrived.
  peer.send("weights", std::move(buffer)).wait().expect("send");
  peer.flush().wait().expect("flush");

  // The receiver gets it in a new buffer.
  auto message = sender.recv("weights").timeout(5s).wait().expect("receive");
  std::cout << message.data.size() << " bytes\n";
}

void flow_control(const ferry::Endpoint& peer, std::vector<ferry::Buffer> blocks) {
  const ferry::Channel bulk("bulk");
  for (ferry::Buffer& block : blocks) {
    peer.writable(bulk).wait().expect("wait for room");
    peer.send(ferry::Tag("block").in(bulk), std::move(block)).detach();
  }
  peer.send_copy("status", "all queued").detach();  // In channel 0, so it can overtake the blocks.
  peer.flush().wait().expect("deliver everything");
}

void connecting(const ferry::Worker& server, const ferry::Worker& client) {
  auto listener = server.listen("127.0.0.1:0").wait().expect("listen");
  auto to_server = client.connect(listener.address()).wait().expect("connect");
  auto to_client = listener.accept().wait().expect("accept");
  std::cout << to_server.transport() << '\n';  // shm, verbs or tcp
}

void failures(const ferry::Endpoint& peer) {
  auto message = peer.recv("result").wait();
  if (message == ferry::Errc::peer_lost) {
    std::cerr << message.error() << '\n';  // It names the peer and the cause.
  }
}

ferry::Task<ferry::Result<std::size_t>> ask(const ferry::Endpoint& peer) {
  FERRY_CO_TRY(co_await peer.send_copy("question", "how much?"));
  FERRY_CO_TRY(auto answer, co_await peer.recv("answer").timeout(1s));
  co_return answer.data.size();
}

ferry::Result<std::size_t> ask_and_wait(const ferry::Worker& worker, const ferry::Endpoint& peer) {
  return worker.spawn(ask, peer.clone()).wait();
}

void sending_tensors(const ferry::Endpoint& peer, const ferry::Endpoint& sender,
                     ferry::Tensor matrix) {
  peer.send_tensor("weights", std::move(matrix)).wait().expect("send");

  // The peer.
  auto weights =
      sender.recv_tensor("weights", ferry::ElementType::float32).wait().expect("receive");
}

void safety(const ferry::Endpoint& peer, ferry::Buffer& buffer) {
  auto sent = peer.send("data", std::move(buffer)).wait();
  if (!sent) buffer = std::move(sent.error().buffer);  // The error holds it, ready for another try.
}

void migrating(const ferry::Endpoint& peer) {
  std::vector<float> values(1024);
  peer.send(7, ferry::Buffer::adopt(std::move(values))).wait().expect("send");
}

void collectives(const ferry::Group& group, double loss) {
  std::vector<float> gradients(1000, 0.5F);
  auto tensor = ferry::Tensor::adopt({1000}, std::move(gradients)).expect("adopt");
  tensor = group.all_reduce(std::move(tensor)).timeout(30s).wait().expect("sum the gradients");
  const double worst = group.all_reduce_value(loss, ferry::Reduction::max).wait().expect("compare");
  CHECK(worst >= loss);
}

void shrinking(ferry::Group& group, ferry::Tensor tensor) {
  auto sum = group.all_reduce(std::move(tensor)).wait();
  if (!sum) {
    group = group.shrink().wait().expect("form a group of the survivors");
    // Ranks have changed, and the tensor may be half reduced. Start again from a checkpoint.
  }
}

TEST_CASE("a client notices that its server is cut off") {
  auto cluster = ferry::testing::Cluster::create(2).expect("start");
  auto [client, server] = cluster.connect(0, 1).expect("connect");
  cluster.partition(0, 1);
  CHECK(client.recv("answer").wait() == ferry::Errc::peer_lost);
}

void notice_on_one_side(ferry::testing::Cluster& cluster) {
  auto ends = cluster.connections(0, 1).expect("list");
  for (ferry::Endpoint& end : ends) {
    cluster.drop(end).expect("drop");
    std::move(end).abort();
  }
}

}  // namespace snippets
