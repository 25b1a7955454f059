#include "python/native/calls.hpp"

#include "ferry/unsafe.hpp"
#include "python/native/borrow.hpp"
#include "python/native/module.hpp"
#include "python/native/operation.hpp"

// The caller's side of calls, and the two ends of their streams.

namespace ferry::python {
namespace {

/// The options have a view of the header, which this keeps.
struct OwnedOptions {
  OwnedOptions(nb::handle its_header, nb::handle timeout) : header(header_of(its_header)) {
    options.header = header.bytes();
    if (!timeout.is_none()) options.timeout = duration_of(timeout, "a timeout");
  }

  static Bytes header_of(nb::handle header) {
    if (const SmallView small(header); small) return Bytes::copy_of(small.bytes());
    if (PyUnicode_Check(header.ptr())) throw nb::type_error("a header is bytes: encode it first");
    return snapshot_of(header);
  }

  Bytes header;
  CallOptions options;
};

auto am_send(const Endpoint& peer, nb::handle name, nb::handle data, nb::handle header) {
  const Bytes head = OwnedOptions::header_of(header);
  return peer.am_send(text_of(name, "a name"), payload_of(data), head.bytes());
}

auto call(const Endpoint& peer, nb::handle name, nb::handle data, nb::handle header,
          nb::handle timeout) {
  return peer.call(text_of(name, "a name"), payload_of(data),
                   OwnedOptions(header, timeout).options);
}

nb::object call_stream(const Endpoint& peer, nb::handle name, nb::handle data, nb::handle header,
                       nb::handle timeout) {
  const Method<Bytes, Items> method(text_of(name, "a name"));
  const Bytes request = payload_of(data);
  return to_python(peer.call(method, request, OwnedOptions(header, timeout).options));
}

nb::tuple open_call(const Endpoint& peer, nb::handle name, bool streams_replies, nb::handle header,
                    nb::handle timeout) {
  const std::string_view text = text_of(name, "a name");
  const OwnedOptions owned(header, timeout);
  if (streams_replies) {
    auto open = peer.call(Method<Items, Items>(text), owned.options);
    return nb::make_tuple(to_python(std::move(open.requests), peer.worker()),
                          to_python(std::move(open.replies)));
  }
  auto open = peer.call(Method<Items, Bytes>(text), owned.options);
  return nb::make_tuple(to_python(std::move(open.requests), peer.worker()),
                        Operation(std::move(open.reply)));
}

/// Ferry's write is done when the window has taken the item, which may still be read afterwards.
/// This one is done when the application may change its array.
Future<void> write_item(ItemWriter& self, nb::handle data) {
  Bytes item = payload_of(data);
  if (std::ssize(item) <= SmallView::largest || PyBytes_Check(data.ptr()))
    return self.writer.get().write(item);

  auto [in_use, released] = make_promise(self.worker);
  void* start = const_cast<void*>(item.data());
  const std::size_t size = item.size();
  const bool on_host = item.kind() == MemoryKind::host;
  auto release = [item = std::move(item), in_use = std::move(in_use)]() mutable {
    item = {};
    in_use.set();
  };
  const Bytes watched = (on_host ? unsafe::borrow(start, size, std::move(release))
                                 : value_of(unsafe::borrow_cuda(start, size, std::move(release))))
                            .freeze();
  // A write that had to wait keeps the item until its result is taken.
  auto written =
      self.writer.get().write(watched).then([](Result<void> outcome) { return outcome; });
  return when_all(std::move(written), std::move(released))
      .then([](Result<std::tuple<Future<void>, Future<void>>> both) -> Result<void> {
        if (!both) return both.error();
        FERRY_TRY(std::get<0>(*both).wait());
        if (std::get<1>(*both).wait() != Errc::timed_out) return {};
        return Error(Errc::timed_out,
                     "the item is in the stream, but its array is still being read");
      });
}

}  // namespace

void bind_calls(nb::module_& module) {
  const auto plain = nb::arg();
  const auto any = nb::arg().none();
  module.def("am_send", am_send);
  module.def("call", call, plain, any, any, plain, any);
  module.def("call_stream", call_stream, plain, any, any, plain, any);
  module.def("open_call", open_call, plain, any, plain, plain, any);
  nb::class_<ItemReader>(module, "Reader")
      .def("next", [](ItemReader& self) { return self.get().next(); })
      .def("drop", &ItemReader::drop);
  nb::class_<ItemWriter>(module, "Writer")
      .def("write", write_item, any)
      .def("finish", [](ItemWriter& self) { self.writer.get().finish(); })
      .def("drop", [](ItemWriter& self) { self.writer.drop(); });
}

}  // namespace ferry::python
