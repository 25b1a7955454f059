#include <thread>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

Tensor matrix() { return ok(Tensor::adopt({2, 3}, std::vector<float>{1, 2, 3, 4, 5, 6})); }

void check_matrix(const Tensor& tensor) {
  CHECK(tensor.type() == ElementType::float32);
  CHECK(tensor.shape() == Shape{2, 3});
  CHECK(tensor.device() == ok(Device::named("cpu")));
  CHECK(ok(tensor.view<float>())[5] == 6);
}

void use_own_context(int number) {
  const Node node({{"receive_budget", std::to_string(number + 1) + "M"}});
  const Loopback ends(node.worker);
  ok(ends.client.send_value("same name", number));
  CHECK(ok(node.worker.recv("same name")).data.size() == sizeof number);
  fails(node.worker.recv("same name").timeout(0s), Errc::timed_out);
  check_mentions(to_string(node.context.describe()),
                 "receive_budget is " + std::to_string(number + 1) + " MiB");
}

}  // namespace

TEST_CASE("a tensor is received under its name on one worker whichever comes first") {
  const Node node(each_link());
  const Endpoint self = ok(node.worker.connect(ok(node.worker.address())));
  auto early = node.worker.recv_tensor("early");
  ok(self.send_tensor("late", matrix()));
  ok(self.send_tensor("early", matrix()));
  check_matrix(ok(early.wait()));
  check_matrix(ok(node.worker.recv_tensor("late")));
}

TEST_CASE("a tensor is received under its name between two workers whichever comes first") {
  Pair pair(each_link(), [](Side& side) {
    side.hear();
    ok(side.peer().send_tensor("late", matrix()));
    ok(side.peer().send_tensor("early", matrix()));
  });
  auto early = pair.peer().recv_tensor("early");
  pair.tell();
  check_matrix(ok(early.wait()));
  check_matrix(ok(pair.peer().recv_tensor("late")));
  pair.finish();
}

TEST_CASE("the wrong element type is an error") {
  const Pair pair(each_link(), [](Side& side) { ok(side.peer().send_tensor("t", matrix())); });
  check_mentions(fails(pair.peer().recv_tensor("t", ElementType::int64), Errc::wrong_type),
                 "holds float32, not int64");
  const Tensor tensor = ok(pair.peer().recv_tensor("t", ElementType::float32));
  fails(tensor.view<double>(), Errc::wrong_type);
}

TEST_CASE("copies from host to host work blocking and asynchronous") {
  const Tensor original = matrix();
  check_matrix(ok(original.copy_to(ok(Device::named("/device:CPU:0")))));
  const Node node;
  const Buffer copy =
      ok(node.worker.copy(pattern(5 * mib).freeze(), ok(Buffer::allocate(5 * mib))));
  CHECK(has_pattern(copy.bytes(), 5 * mib));
}

TEST_CASE("an asynchronous failure surfaces when it is awaited and later operations work") {
  const Node node;
  auto failing = node.worker.copy(Bytes::copy_of("four"), Buffer::copy_of("ab"));
  auto later = node.worker.copy(Bytes::copy_of("xy"), Buffer::copy_of("ab"));
  const RecvError error = fails(failing.wait(), Errc::truncated);
  CHECK(error.buffer.text() == "ab");
  const Buffer copy = ok(later.wait());
  CHECK(copy.text() == "xy");
}

TEST_CASE("devices are named and listed and a buffer says where it lives") {
  CHECK(Buffer::copy_of("x").device() == devices().front());
  CHECK(devices().front().name() == "cpu");
  for (const char* absent : {"cuda:99", "GPU:99", "/device:GPU:99"})
    check_mentions(fails(Device::named(absent), Errc::not_found), "cpu");
  check_mentions(fails(Device::named("abacus"), Errc::invalid_argument), "cpu");
}

TEST_CASE("contexts on one thread or several share no state") {
  const Node bystander;
  auto unanswered = bystander.worker.recv("same name");
  use_own_context(0);
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int number = 1; number <= 4; ++number) threads.emplace_back(use_own_context, number);
  }
  CHECK_FALSE(unanswered.ready());
}

TEST_CASE("the buffer cache skips what is too large for it") {
  const std::size_t before = heap_in_use();
  for (int round = 0; round < 4; ++round) CHECK(ok(Buffer::allocate(8 * mib)).size() == 8 * mib);
  CHECK(heap_in_use() < before + mib);
}

}  // namespace ferry::testing
