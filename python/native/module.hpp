#pragma once

#include "python/native/interpreter.hpp"

// The parts of `ferry._core`. python/ferry/_core.pyi has their signatures.

namespace ferry::python {

void bind_calls(nb::module_& module);
void bind_cluster(nb::module_& module);
void bind_context(nb::module_& module);
void bind_driver(nb::module_& module);
void bind_endpoint(nb::module_& module);
void bind_group(nb::module_& module);
void bind_memory(nb::module_& module);
void bind_operation(nb::module_& module);
void bind_regions(nb::module_& module);
void bind_serving(nb::module_& module);
void bind_tags(nb::module_& module);
void bind_tensor(nb::module_& module);

}  // namespace ferry::python
