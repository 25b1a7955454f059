#include "python/native/operation.hpp"

#include <stdexcept>

#include "python/native/module.hpp"
#include "python/native/pin.hpp"

namespace ferry::python {

Operation::State& Operation::state() const {
  if (!state_) throw std::runtime_error("the operation's result has been taken");
  return *state_;
}

void Operation::watch(std::shared_ptr<Completions> completions, Completions::Token token) {
  State& watched = state();
  if (watched.completions) return;
  watched.completions = std::move(completions);
  watched.token = token;
  watched.watch();
}

nb::object Operation::take() {
  if (!ready()) throw std::runtime_error("the operation has not ended");
  nb::object value = std::exchange(state_, nullptr)->take();
  release_unpinned();
  return value;
}

void Operation::drop() {
  if (state_) std::exchange(state_, nullptr)->drop();
  release_unpinned();
}

void bind_operation(nb::module_& module) {
  nb::class_<Operation>(module, "Operation")
      .def("ready", &Operation::ready)
      .def("cancel", &Operation::cancel)
      .def("set_timeout", &Operation::set_timeout)
      .def("take", &Operation::take)
      .def("drop", &Operation::drop);
  module.def("finished", [] {
    return Operation(when_all(std::vector<Future<void>>()),
                     [](auto /*nothing*/) -> nb::object { return nb::none(); });
  });
}

}  // namespace ferry::python
