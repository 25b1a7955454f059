#include "python/native/borrow.hpp"
#include "python/native/module.hpp"
#include "python/native/operation.hpp"

// Endpoints, and their tagged messages.

namespace ferry::python {
namespace {

using ProbeHandle = Consumable<Probe>;

Operation send_message(const Endpoint& self, nb::handle tag, nb::handle data) {
  const Tag sent_under = tag_of(tag);
  if (const SmallView small(data); small)
    return Operation(self.send_copy(sent_under, small.bytes()));
  return Operation(self.send(sent_under, borrow_bytes(data)));
}

auto send_frames(const Endpoint& self, nb::handle tag, const nb::tuple& arrays) {
  std::vector<Bytes> frames;
  frames.reserve(arrays.size());
  for (const nb::handle array : arrays) frames.push_back(borrow_bytes(array));
  return self.send_frames(tag_of(tag), std::move(frames));
}

void bind_probe(nb::module_& module) {
  nb::class_<ProbeHandle>(module, "Probe")
      .def("tag", [](ProbeHandle& self) { return python_tag(self.get().tag()); })
      .def("size", [](ProbeHandle& self) { return self.get().size(); })
      .def("recv", [](ProbeHandle& self) { return self.take().recv(); })
      .def("recv_into",
           [](ProbeHandle& self, nb::handle target) {
             Buffer buffer = borrow_buffer(target, Use::write);
             return self.take().recv_into(std::move(buffer));
           })
      .def("drop", &ProbeHandle::drop);
}

}  // namespace

void bind_endpoint(nb::module_& module) {
  using Self = const Endpoint&;
  const auto any = nb::arg().none();
  nb::class_<Endpoint>(module, "Endpoint")
      .def("send", send_message, any, any)
      .def("send_sync",
           [](Self self, nb::handle tag, nb::handle data) {
             return self.send_sync(tag_of(tag), payload_of(data));
           })
      .def("send_frames", send_frames)
      .def("send_tensor",
           [](Self self, nb::handle tag, nb::handle array) {
             return self.send_tensor(tag_of(tag), borrow_tensor(array, Use::read));
           })
      .def(
          "recv", [](Self self, nb::handle pattern) { return self.recv(pattern_of(pattern)); }, any)
      .def(
          "recv_into",
          [](Self self, nb::handle pattern, nb::handle target) {
            return self.recv_into(pattern_of(pattern), borrow_buffer(target, Use::write));
          },
          any, any)
      .def(
          "recv_frames",
          [](Self self, nb::handle pattern) { return self.recv_frames(pattern_of(pattern)); }, any)
      .def(
          "recv_tensor",
          [](Self self, nb::handle tag, nb::handle device) {
            return self.recv_tensor(tag_of(tag), {}, device_of(device));
          },
          any, any)
      .def(
          "probe", [](Self self, nb::handle pattern) { return self.probe(pattern_of(pattern)); },
          any)
      .def(
          "discard",
          [](Self self, nb::handle pattern) { return self.discard(pattern_of(pattern)); }, any)
      .def("flush", &Endpoint::flush)
      .def("fence", &Endpoint::fence)
      .def("writable", [](Self self) { return self.writable(); })
      .def("close", [](Self self) { return self.clone().close(); })
      .def("abort", [](Self self) { self.clone().abort(); })
      .def("detach", [](Self self) { self.clone().detach(); })
      .def("closed", &Endpoint::closed)
      .def("is_open", &Endpoint::is_open)
      .def("id", &Endpoint::id)
      .def("transport", [](Self self) { return str_of(self.transport()); })
      .def("peer_address", [](Self self) { return str_of(self.peer_address()); })
      .def("describe", &Endpoint::describe);
  bind_probe(module);
}

}  // namespace ferry::python
