#include "python/native/module.hpp"

#include "ferry/version.hpp"

NB_MODULE(_core, module) {
  using namespace ferry::python;
  // An application may end with objects in cycles or on daemon threads. That is no leak to report.
  nb::set_leak_warnings(false);
  module.attr("version") =
      nb::make_tuple(FERRY_VERSION_MAJOR, FERRY_VERSION_MINOR, FERRY_VERSION_PATCH);
  bind_tags(module);
  bind_memory(module);
  bind_tensor(module);
  bind_operation(module);
  bind_context(module);
  bind_driver(module);
  bind_endpoint(module);
  bind_calls(module);
  bind_serving(module);
  bind_regions(module);
  bind_group(module);
  bind_cluster(module);
}
