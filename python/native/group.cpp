#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/native/borrow.hpp"
#include "python/native/module.hpp"
#include "python/native/operation.hpp"

// Groups and their collectives.
//
// Converting an array can run Python code, which could close the group. So each call converts its
// arguments before it gets the group from its handle.

namespace ferry::python {
namespace {

using GroupHandle = Consumable<Group>;

GroupOptions group_options(nb::handle timeout, nb::handle collective_timeout) {
  return {.timeout = duration_of(timeout, "timeout"),
          .collective_timeout = duration_of(collective_timeout, "collective_timeout")};
}

Future<Group> join_group(const Worker& worker, nb::handle timeout, nb::handle collective_timeout,
                         std::optional<std::uint16_t> port) {
  GroupOptions options = group_options(timeout, collective_timeout);
  options.port = port;
  return Group::join(worker, options);
}

Future<Group> form_group(const Worker& worker, int rank, const std::vector<std::string>& texts,
                         nb::handle timeout, nb::handle collective_timeout) {
  std::vector<WorkerAddress> addresses;
  addresses.reserve(texts.size());
  for (const std::string& text : texts)
    addresses.push_back(value_of(WorkerAddress::from_bytes(text)));
  return Group::from_addresses(worker, rank, std::move(addresses),
                               group_options(timeout, collective_timeout));
}

/// The root of a broadcast or a scatter gives data. The others give memory, or `None` for new.
Tensor from_root(GroupHandle& self, int root, nb::handle array) {
  if (array.is_none()) return {};
  return borrow_tensor(array, self.get().rank() == root ? Use::keep : Use::write);
}

auto all_to_all(GroupHandle& self, const nb::tuple& arrays) {
  std::vector<Tensor> parts;
  parts.reserve(arrays.size());
  for (const nb::handle array : arrays) parts.push_back(borrow_tensor(array, Use::keep));
  return self.get().all_to_all(std::move(parts));
}

void bind_collectives(nb::class_<GroupHandle>& group) {
  const auto any = nb::arg().none();
  group.def("barrier", [](GroupHandle& self) { return self.get().barrier(); })
      .def(
          "broadcast",
          [](GroupHandle& self, int root, nb::handle array) {
            Tensor data = from_root(self, root, array);
            return self.get().broadcast(root, std::move(data));
          },
          any, any)
      .def(
          "scatter",
          [](GroupHandle& self, int root, nb::handle array) {
            Tensor data = from_root(self, root, array);
            return self.get().scatter(root, std::move(data));
          },
          any, any)
      .def("all_reduce",
           [](GroupHandle& self, nb::handle array, std::uint8_t reduction) {
             Tensor data = borrow_tensor(array, Use::write);
             return self.get().all_reduce(std::move(data), Reduction{reduction});
           })
      .def("reduce",
           [](GroupHandle& self, int root, nb::handle array, std::uint8_t reduction) {
             Tensor data = borrow_tensor(array, Use::write);
             return self.get().reduce(root, std::move(data), Reduction{reduction});
           })
      .def("reduce_scatter",
           [](GroupHandle& self, nb::handle array, std::uint8_t reduction) {
             Tensor data = borrow_tensor(array, Use::write);
             return self.get().reduce_scatter(std::move(data), Reduction{reduction});
           })
      .def("all_gather",
           [](GroupHandle& self, nb::handle array) {
             Tensor part = borrow_tensor(array, Use::keep);
             return self.get().all_gather(std::move(part));
           })
      .def("gather",
           [](GroupHandle& self, int root, nb::handle array) {
             Tensor part = borrow_tensor(array, Use::keep);
             return self.get().gather(root, std::move(part));
           })
      .def("all_to_all", all_to_all)
      .def("split",
           [](GroupHandle& self, int color, int key) { return self.get().split(color, key); })
      .def("shrink", [](GroupHandle& self) { return self.get().shrink(); });
}

}  // namespace

void bind_group(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("join_group", join_group, nb::arg(), nb::arg(), nb::arg(), any);
  module.def("form_group", form_group);
  nb::class_<GroupHandle> group(module, "Group");
  group.def("rank", [](GroupHandle& self) { return self.get().rank(); })
      .def("size", [](GroupHandle& self) { return self.get().size(); })
      .def("endpoint", [](GroupHandle& self, int rank) { return self.get().endpoint(rank); })
      .def("send",
           [](GroupHandle& self, int rank, nb::handle tag, nb::handle array) {
             const Tag sent_under = tag_of(tag);
             Bytes data = payload_of(array);
             return self.get().send(rank, sent_under, std::move(data));
           })
      .def("send_tensor",
           [](GroupHandle& self, int rank, nb::handle tag, nb::handle array) {
             const Tag name = tag_of(tag);
             Tensor tensor = borrow_tensor(array, Use::read);
             return self.get().send_tensor(rank, name, std::move(tensor));
           })
      .def(
          "recv",
          [](GroupHandle& self, int rank, nb::handle pattern) {
            const TagPattern wanted = pattern_of(pattern);
            return self.get().recv(rank, wanted);
          },
          any, any)
      .def(
          "recv_tensor",
          [](GroupHandle& self, int rank, nb::handle tag, nb::handle device) {
            const Tag name = tag_of(tag);
            const auto target = device_of(device);
            return self.get().recv_tensor(rank, name, {}, target);
          },
          any, any, any)
      .def("close", [](GroupHandle& self) { return self.take().close(); });
  bind_collectives(group);
}

}  // namespace ferry::python
