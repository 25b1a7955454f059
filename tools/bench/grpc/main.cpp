// gRPC's side of the calls: unary calls whose reply is the request, and a stream of requests. They
// carry raw bytes through the generic stub and service, so nothing is serialized. Each end has one
// thread on one completion queue, which is the fastest of gRPC's interfaces.

#include <fcntl.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/server_posix.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tools/bench/pair.hpp"

namespace {

using namespace ferry::bench;

constexpr const char* echo_method = "/bench/Echo";
constexpr const char* stream_method = "/bench/Stream";
constexpr const char* stop_method = "/bench/Stop";

int nonblocking(int socket) {
  checked(::fcntl(socket, F_SETFL, O_NONBLOCK), "fcntl");
  return socket;
}

/// The owner of the next step that completes. It spins as Ferry does, which is faster than `Next`.
template <class Owner>
Owner& next_of(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool succeeded = false;
  while (queue.AsyncNext(&tag, &succeeded, gpr_time_0(GPR_CLOCK_MONOTONIC)) ==
         grpc::CompletionQueue::TIMEOUT) {
  }
  if (!succeeded) throw std::runtime_error("a step of a gRPC call failed");
  return *static_cast<Owner*>(tag);
}

/// Serves one call after another.
class Responder {
 public:
  Responder(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue)
      : service_(&service), queue_(&queue) {
    await_call();
  }

  void advance() {
    if (step_ == Step::writing) return await_call();
    if (step_ == Step::reading) {
      // An empty message is the last of a stream.
      if (call_->streams && call_->payload.Length() > 0)
        return call_->stream.Read(&call_->payload, this);
      step_ = Step::writing;
      return call_->stream.WriteAndFinish(call_->payload, {}, grpc::Status::OK, this);
    }
    if (call_->context.method() == stop_method) ::_exit(0);
    call_->streams = call_->context.method() == stream_method;
    step_ = Step::reading;
    call_->stream.Read(&call_->payload, this);
  }

 private:
  enum class Step : std::uint8_t { awaiting, reading, writing };

  struct Call {
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream{&context};
    grpc::ByteBuffer payload;
    bool streams = false;
  };

  void await_call() {
    step_ = Step::awaiting;
    call_ = std::make_unique<Call>();
    service_->RequestCall(&call_->context, &call_->stream, queue_, queue_, this);
  }

  grpc::AsyncGenericService* service_;
  grpc::ServerCompletionQueue* queue_;
  Step step_ = Step::awaiting;
  std::unique_ptr<Call> call_;
};

void serve(int socket) {
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  builder.RegisterAsyncGenericService(&service);
  builder.AddChannelArgument(GRPC_ARG_MINIMAL_STACK, 1);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  grpc::AddInsecureChannelFromFd(server.get(), nonblocking(socket));
  // Twice the window, so that no call waits for an earlier one's reply to be written.
  std::vector<std::unique_ptr<Responder>> responders(2 * calls_in_flight);
  for (auto& responder : responders) responder = std::make_unique<Responder>(service, *queue);
  while (true) next_of<Responder>(*queue).advance();
}

/// Makes one call after another.
class Caller {
 public:
  void start(grpc::GenericStub& stub, grpc::CompletionQueue& queue, const std::string& method,
             const grpc::ByteBuffer& request) {
    // The reader lives in the context's memory.
    reader_.reset();
    reader_ = stub.PrepareUnaryCall(&context_.emplace(), method, request, &queue);
    reader_->StartCall();
    reader_->Finish(&reply_, &status_, this);
  }

  void check(std::size_t size) const {
    if (!status_.ok() || reply_.Length() != size)
      throw std::runtime_error("a gRPC call failed: " + status_.error_message());
  }

 private:
  std::optional<grpc::ClientContext> context_;
  std::unique_ptr<grpc::ClientAsyncResponseReader<grpc::ByteBuffer>> reader_;
  grpc::ByteBuffer reply_;
  grpc::Status status_;
};

/// With the hint, gRPC gathers the messages as Ferry does.
void write_stream(grpc::GenericStub& stub, grpc::CompletionQueue& queue,
                  const grpc::ByteBuffer& item, std::uint64_t count) {
  grpc::ClientContext context;
  const auto stream = stub.PrepareCall(&context, stream_method, &queue);
  const auto await_step = [&queue] { next_of<grpc::ClientContext>(queue); };
  stream->StartCall(&context);
  await_step();
  for (; count > 0; --count) {
    stream->Write(item, grpc::WriteOptions().set_buffer_hint(), &context);
    await_step();
  }
  const grpc::Slice nothing;
  stream->Write(grpc::ByteBuffer(&nothing, 1), &context);
  await_step();
  grpc::ByteBuffer reply;
  stream->Read(&reply, &context);
  await_step();
  grpc::Status status;
  stream->Finish(&status, &context);
  await_step();
  if (!status.ok()) throw std::runtime_error("a gRPC stream failed: " + status.error_message());
}

double time_calls(const Case& test, bool streams, int socket) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  grpc::GenericStub stub(
      grpc::CreateCustomInsecureChannelFromFd("bench", nonblocking(socket), arguments));
  grpc::CompletionQueue queue;
  const std::string method = echo_method;
  const grpc::Slice bytes(std::string(test.size, 'c'));
  const grpc::ByteBuffer request(&bytes, 1);
  std::vector<Caller> callers(test.pattern == Pattern::stream ? calls_in_flight : 1);
  const double seconds = time_per_message(test, [&](std::uint64_t count) {
    if (streams) return write_stream(stub, queue, request, count);
    std::uint64_t started = 0;
    for (; started < std::min<std::uint64_t>(count, callers.size()); ++started)
      callers[started].start(stub, queue, method, request);
    for (std::uint64_t answered = 0; answered < count; ++answered) {
      Caller& caller = next_of<Caller>(queue);
      caller.check(test.size);
      if (started++ < count) caller.start(stub, queue, method, request);
    }
  });
  callers.front().start(stub, queue, stop_method, request);
  next_of<Caller>(queue);
  return seconds;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments == std::vector<std::string>{"version"}) {
    std::cout << grpc::Version();
    return 0;
  }
  try {
    if (arguments.size() != 3 ||
        (arguments[0] != "one-call" && arguments[0] != "many-calls" && arguments[0] != "items"))
      throw std::runtime_error("usage: ferry-bench-grpc one-call|many-calls|items SIZE ITERS");
    const Case test{Link::tcp, arguments[0] == "one-call" ? Pattern::ping_pong : Pattern::stream,
                    std::stoull(arguments[1]), std::stoull(arguments[2])};
    // gRPC gets connected sockets, so it resolves no name and asks no proxy.
    const LoopbackListener listener;
    std::cout << run_pair(
                     [&] { return time_calls(test, arguments[0] == "items", listener.connect()); },
                     [&] { serve(listener.accept()); })
              << '\n';
  } catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 1;
  }
}
