// The other side of a test in test_calls.py. Its arguments are a listener's and a directory's
// address.

#include <ferry/cluster.hpp>
#include <iostream>

namespace {

using ferry::Bytes;
using Items = ferry::StreamOf<Bytes>;

ferry::Task<ferry::Result<void>> twice(Bytes request, ferry::Writer<Bytes> replies) {
  FERRY_CO_TRY(co_await replies.write(request));
  co_return co_await replies.write(request);
}

caf::behavior measure() {
  return {[](const Bytes& request) { return Bytes::copy_of(std::to_string(request.size())); }};
}

void call_python(const ferry::Endpoint& peer, const ferry::Cluster& cluster) {
  const auto plain =
      peer.call("slow_echo", Bytes::copy_of("plain"), {.header = "#"}).wait().expect("call");
  auto shouting = peer.call(ferry::Method<Items, Items>("shout"));
  shouting.requests.write(Bytes::copy_of("item")).wait().expect("write");
  const Bytes item = shouting.replies.next().wait().expect("read");
  const Bytes greeting =
      cluster.follow("python").request<Bytes>(Bytes::copy_of("C++")).wait().expect("request");
  std::cout << plain.text() << '\n' << item.text() << '\n' << greeting.text() << '\n';
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) return 2;
  auto context = ferry::Context::create().expect("start");
  auto worker = context.spawn_worker().expect("spawn a worker");
  worker.serve(ferry::Method<Bytes, Items>("twice"), twice);
  auto cluster = ferry::Cluster::join(worker, {.directory = arguments[2]}).wait().expect("join");
  cluster.publish("cpp", ferry::spawn(worker, measure).expect("spawn")).wait().expect("publish");
  auto peer = worker.connect(arguments[1]).wait().expect("connect");
  call_python(peer, cluster);
  auto matrix = ferry::Tensor::adopt({2, 2}, std::vector<float>{1, 2, 3, 4}).expect("adopt");
  peer.send_tensor("matrix", std::move(matrix)).wait().expect("send");
  peer.closed().wait().expect("close");
}
