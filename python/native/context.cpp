#include <nanobind/stl/string.h>

#include "python/native/borrow.hpp"
#include "python/native/module.hpp"
#include "python/native/operation.hpp"
#include "python/native/pin.hpp"

// Contexts, workers and listeners.

namespace ferry::python {
namespace {

using ContextHandle = Consumable<Context>;

void create(ContextHandle* self, const nb::dict& options) {
  Config config;
  for (const auto [name, value] : options)
    config.set(std::string(text_of(name, "an option")), std::string(text_of(value, "a value")));
  new (self) ContextHandle(value_of(Context::create(config)), "Ferry has been shut down");
}

void shut_down(ContextHandle& self) {
  Context context = self.take();
  auto outcome = without_gil([&context] { return std::move(context).shutdown(); });
  release_unpinned();
  value_of(std::move(outcome));
}

nb::dict settings_of(ContextHandle& self) {
  nb::dict settings;
  for (const Setting& each : self.get().settings())
    settings[str_of(each.name)] = str_of(each.value);
  return settings;
}

nb::list usable_transports(ContextHandle& self) {
  nb::list names;
  for (const TransportInfo& each : self.get().transports()) {
    if (!each.unusable) names.append(str_of(each.name));
  }
  return names;
}

Future<Endpoint> connect_to(const Worker& worker, nb::handle address) {
  const std::string_view text = text_of(address, "an address");
  // Every listener's address has a colon, and no worker's has.
  if (text.find(':') != std::string_view::npos || text.size() < 32) return worker.connect(text);
  return worker.connect(value_of(WorkerAddress::from_bytes(text)));
}

void bind_worker(nb::module_& module) {
  nb::class_<Worker>(module, "Worker")
      .def("id", &Worker::id)
      .def("address", &Worker::address)
      .def("connect", connect_to, nb::arg().none())
      .def("listen", [](const Worker& self,
                        nb::handle address) { return self.listen(text_of(address, "an address")); })
      .def(
          "recv",
          [](const Worker& self, nb::handle pattern) { return self.recv(pattern_of(pattern)); },
          nb::arg().none())
      .def("recv_into",
           [](const Worker& self, nb::handle pattern, nb::handle target) {
             return self.recv_into(pattern_of(pattern), borrow_buffer(target, Use::write));
           })
      .def(
          "discard",
          [](const Worker& self, nb::handle pattern) { return self.discard(pattern_of(pattern)); },
          nb::arg().none())
      .def("flush", &Worker::flush)
      .def("fence", &Worker::fence)
      .def("next_turn", [](const Worker& self) { return self.sleep(std::chrono::seconds(0)); })
      .def("describe", [](const Worker& self) {
        return Operation(self.describe(), [](Result<WorkerInfo> info) -> nb::object {
          return str_of(to_string(value_of(std::move(info))));
        });
      });
  nb::class_<Listener>(module, "Listener")
      .def("address", [](const Listener& self) { return str_of(self.address()); })
      .def("is_open", &Listener::is_open)
      .def("accept", &Listener::accept)
      .def("close", [](const Listener& self) { return self.clone().close(); });
}

}  // namespace

void bind_context(nb::module_& module) {
  nb::class_<ContextHandle>(module, "Context")
      .def("__init__", create)
      .def("local_worker", [](ContextHandle& self) { return value_of(self.get().local_worker()); })
      .def("spawn_worker", [](ContextHandle& self) { return value_of(self.get().spawn_worker()); })
      .def("settings", settings_of)
      .def("transports", usable_transports)
      .def("describe", [](ContextHandle& self) { return str_of(to_string(self.get().describe())); })
      .def("shutdown", shut_down);
  module.def("parse_size", [](const std::string& text) { return value_of(parse_size(text)); });
  module.def("parse_seconds", [](const std::string& text) {
    return std::chrono::duration<double>(value_of(parse_duration(text))).count();
  });
  module.def("has_gpu", [] { return devices().size() > 1; });
  bind_worker(module);
}

}  // namespace ferry::python
