#include <ferry/ferry.hpp>

#ifdef CAF_VERSION
#error "ferry.hpp must need no CAF header"
#endif

struct Point {
  int x;
  int y;
};

#ifndef SEND_A_STRUCT_THAT_DID_NOT_OPT_IN
template <>
inline constexpr bool ferry::enable_wire_safe<Point> = true;
#endif

// Opting in must not help a pointer.
template <>
inline constexpr bool ferry::enable_wire_safe<const int*> = true;

void use(ferry::Endpoint& peer, ferry::Buffer& buffer, std::vector<char>& text, const int* number) {
  peer.send_value(1, Point{1, 2}).detach();
#if defined(COPY_A_BUFFER)
  peer.send(1, buffer).detach();
#elif defined(COPY_A_HANDLE)
  const ferry::Endpoint copy = peer;
#elif defined(DROP_A_RESULT)
  peer.flush().wait();
#elif defined(DROP_A_FUTURE)
  peer.flush();
#elif defined(VIEW_A_TEMPORARY)
  auto view = peer.recv(1).wait().expect("receive").data.bytes();
#elif defined(VIEW_THROUGH_A_TEMPORARY_RESULT)
  auto view = peer.recv(1).wait()->data.bytes();
#elif defined(CALL_WITH_ANOTHER_TYPE)
  auto reply = peer.call(ferry::Method<Point, int>("norm"), "text");
#elif defined(SERVE_WITH_ANOTHER_REPLY)
  peer.worker().serve(ferry::Method<Point, int>("norm"), [](Point point) { return point; });
#elif defined(PUT_A_POINTER_IN_A_METHOD)
  auto reply = peer.call(ferry::Method<const int*, int>("read"), number);
#elif defined(SPAWN_A_PLAIN_FUNCTION)
  peer.worker().spawn([] { return 1; }).detach();
#elif defined(POST_A_COROUTINE)
  auto posted = peer.worker().post([]() -> ferry::Task<void> { co_return; });
#elif defined(CONTINUE_WITH_A_COROUTINE)
  peer.flush().then([](ferry::Result<void>) -> ferry::Task<void> { co_return; }).detach();
#elif defined(LEAVE_AN_ATOMIC_WITHOUT_A_WIDTH)
  peer.open({}).wait().expect("open").atomic(0, ferry::AtomicOp::add, 1).detach();
#elif defined(SEND_A_POINTER)
  peer.send_value(1, number).detach();
#elif defined(ADOPT_A_VIEW)
  buffer = ferry::Buffer::adopt(std::span(text));
#elif defined(CLOSE_WITHOUT_CONSUMING)
  peer.close().detach();
#else
  peer.send(1, std::move(buffer)).detach();
  peer.send(1, ferry::Buffer::adopt(std::move(text))).detach();
  peer.send_value(1, *number).detach();
  peer.clone().close().detach();
#endif
}

ferry::Task<void> use_in_a_task(ferry::Endpoint& peer, ferry::Task<int> task) {
#if defined(AWAIT_A_NAMED_TASK)
  co_await task;
#elif defined(TRY_IN_A_VOID_TASK)
  FERRY_CO_TRY(co_await peer.flush());
#else
  co_await std::move(task);
  static_cast<void>(co_await peer.flush());
#endif
}
