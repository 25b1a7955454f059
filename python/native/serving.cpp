#include "python/native/serving.hpp"

#include "python/native/borrow.hpp"
#include "python/native/module.hpp"
#include "python/native/operation.hpp"

namespace ferry::python {
namespace {

using Sender = IncomingQueue::Sender;

Task<Result<void>> without_reply(Task<Result<Bytes>> handling) {
  FERRY_CO_TRY(co_await std::move(handling));
  co_return {};
}

void add_request(Incoming& incoming, Bytes data) { incoming.data = std::move(data); }
void add_request(Incoming& incoming, Reader<Bytes> items) { incoming.requests = std::move(items); }

template <class Request>
Task<Result<Bytes>> handle_method(const Sender& queue, const CallContext& call, Request request,
                                  std::optional<Writer<Bytes>> replies = {}) {
  auto incoming = std::make_unique<Incoming>();
  incoming->sender = call.caller.clone();
  incoming->header = call.header;
  incoming->replies = std::move(replies);
  add_request(*incoming, std::move(request));
  return hand_over(call.caller.worker(), queue.clone(), std::move(incoming));
}

void serve_plain(const Worker& worker, Tag id, Sender queue) {
  auto handler = [queue = std::move(queue)](ActiveMessage&& message) {
    auto incoming = std::make_unique<Incoming>();
    incoming->sender = message.sender.clone();
    incoming->header = std::move(message.header).freeze();
    incoming->data = std::move(message.data);
    return hand_over(message.sender.worker(), queue.clone(), std::move(incoming));
  };
  worker.on_am(id, std::move(handler), OnCancel::stop);
}

template <class Request, class Taken>
void serve_replies(const Worker& worker, std::string_view name, Sender queue) {
  worker.serve(
      Method<Request, Items>(name),
      [queue = std::move(queue)](Taken request, Writer<Bytes> replies, const CallContext& call) {
        return without_reply(handle_method(queue, call, std::move(request), std::move(replies)));
      });
}

Server serve(const Worker& worker, nb::handle name, bool streams_requests, bool streams_replies) {
  const std::string_view text = text_of(name, "a name");
  IncomingQueue queue(worker, Server::capacity);
  if (streams_requests && streams_replies) {
    serve_replies<Items, Reader<Bytes>>(worker, text, queue.sender());
  } else if (streams_replies) {
    serve_replies<Bytes, Bytes>(worker, text, queue.sender());
  } else if (streams_requests) {
    worker.serve(Method<Items, Bytes>(text),
                 [sender = queue.sender()](Reader<Bytes> requests, const CallContext& call) {
                   return handle_method(sender, call, std::move(requests));
                 });
  } else {
    serve_plain(worker, text, queue.sender());
  }
  return {std::move(queue), [owner = std::make_shared<Worker>(worker.clone()), id = Tag(text)] {
            owner->remove_am_handler(id);
          }};
}

/// Gives the parts of a request, and what is left of it to answer with.
nb::object unpack(Result<std::unique_ptr<Incoming>> popped) {
  const std::unique_ptr<Incoming> incoming = value_of(std::move(popped));
  auto& [sender, header, data, requests, replies, outcome, ended] = *incoming;
  nb::object payload = std::visit([](auto& memory) { return share(std::move(memory)); }, data);
  nb::object writer = nb::none();
  if (replies && sender) writer = to_python(std::move(*replies), sender->worker());
  return nb::make_tuple(sender ? to_python(std::move(*sender)) : nb::none(),
                        nb::bytes(header.data(), header.size()), std::move(payload),
                        requests ? to_python(std::move(*requests)) : nb::none(), std::move(writer),
                        outcome ? to_python(std::move(*outcome)) : nb::none(),
                        Operation(std::move(ended)));
}

}  // namespace

Task<Result<Bytes>> hand_over(Worker worker, IncomingQueue::Sender queue,
                              std::unique_ptr<Incoming> incoming) {
  auto outcome = make_promise<Bytes>(worker);
  auto running = make_promise(worker);  // Destroying this task drops it, which tells Python.
  incoming->outcome = std::move(outcome.first);
  incoming->ended = std::move(running.second);
  auto pushing = queue.push(std::move(incoming));
  FERRY_CO_TRY(co_await pushing);
  co_return co_await outcome.second;
}

void bind_serving(nb::module_& module) {
  using Outcome = Promise<Bytes>;
  module.def("serve", serve);
  nb::class_<Server>(module, "Server")
      .def("next", [](const Server& self) { return Operation(self.next(), unpack); })
      .def("stop", &Server::stop);
  nb::class_<Outcome>(module, "Outcome")
      .def("is_abandoned", &Outcome::is_abandoned)
      .def("reply", [](const Outcome& self, nb::handle data,
                       bool shared) { self.set(shared ? snapshot_of(data) : payload_of(data)); })
      .def("fail", [](const Outcome& self, std::uint8_t code, const nb::bytes& message) {
        self.set(Error(Errc{code}, std::string(message.c_str(), message.size())));
      });
}

}  // namespace ferry::python
