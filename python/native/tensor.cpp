#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <array>
#include <optional>
#include <vector>

#include "ferry/unsafe.hpp"
#include "python/native/dlpack.hpp"
#include "python/native/formats.hpp"
#include "python/native/module.hpp"
#include "python/native/pin.hpp"
#include "python/native/share.hpp"

// `ferry.Tensor`, which other libraries wrap by DLPack or the buffer protocol.

namespace ferry::python {
namespace {

using DlpackPair = std::pair<int, int>;

struct SharedTensor {
  explicit SharedTensor(Tensor owned)
      : tensor(std::make_shared<Tensor>(std::move(owned))),
        shape(tensor->shape().begin(), tensor->shape().end()),
        strides(shape.size()) {
    auto stride = static_cast<Py_ssize_t>(size_of(tensor->type()));
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      strides[axis] = stride;
      stride *= std::max<Py_ssize_t>(shape[axis], 1);
    }
  }

  [[nodiscard]] bool on_gpu() const noexcept { return tensor->device() != Device(); }
  [[nodiscard]] DlpackPair dlpack_device() const noexcept {
    return {on_gpu() ? kDLCUDA : kDLCPU, tensor->device().index()};
  }

  /// Another tensor over the same memory, since each export consumes one.
  [[nodiscard]] Tensor alias() const {
    const auto keep = [owner = tensor] {};
    const std::size_t size = tensor->buffer().size();
    Buffer memory;
    if (size > 0) {
      memory = on_gpu() ? value_of(unsafe::borrow_cuda(tensor->data(), size, keep))
                        : unsafe::borrow(tensor->data(), size, keep);
    }
    return value_of(Tensor::wrap(tensor->type(), tensor->shape(), std::move(memory)));
  }

  std::shared_ptr<Tensor> tensor;
  std::vector<Py_ssize_t> shape;
  std::vector<Py_ssize_t> strides;
};

int view_tensor(PyObject* self, Py_buffer* view, int flags) noexcept {
  view->obj = nullptr;
  const auto refuse = [](const char* why) { return PyErr_SetString(PyExc_BufferError, why), -1; };
  if (!nb::inst_ready(self)) return refuse("it has no memory");
  auto& shared = *nb::inst_ptr<SharedTensor>(self);
  Tensor& tensor = *shared.tensor;
  const char* format = format_of(tensor.type());
  if (shared.on_gpu()) return refuse("the tensor is on a GPU: use DLPack");
  if (format == nullptr && (flags & PyBUF_FORMAT) != 0)
    return refuse("the buffer protocol lacks the tensor's element type: use DLPack");
  if ((flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS && shared.shape.size() > 1)
    return refuse("the tensor is in row-major order");
  void* data = tensor.buffer().empty() ? self : tensor.data();
  const auto size = static_cast<Py_ssize_t>(tensor.buffer().size());
  if (PyBuffer_FillInfo(view, self, data, size, 0, flags) != 0) return -1;
  if ((flags & PyBUF_ND) == 0) return 0;
  view->itemsize = static_cast<Py_ssize_t>(size_of(tensor.type()));
  view->ndim = static_cast<int>(shared.shape.size());
  view->shape = shared.shape.data();
  if (view->strides != nullptr) view->strides = shared.strides.data();
  if (view->format != nullptr) view->format = const_cast<char*>(format);
  return 0;
}

/// A consumer renames the capsule, and then calls the deleter itself.
template <class Managed, const char* const& Name>
nb::object capsule_for(Managed* managed) {
  PyObject* capsule = PyCapsule_New(managed, Name, [](PyObject* self) {
    if (PyCapsule_IsValid(self, Name) == 0) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(self, Name));
    unused->deleter(unused);
  });
  if (capsule != nullptr) return nb::steal(capsule);
  managed->deleter(managed);
  throw nb::python_error();
}

nb::object export_dlpack(const SharedTensor& self, std::optional<std::intptr_t> stream_number,
                         std::optional<DlpackPair> version, std::optional<DlpackPair> device,
                         std::optional<bool> copy) {
  if (device && *device != self.dlpack_device())
    throw nb::buffer_error("the tensor is on another device");
  Tensor tensor = self.alias();
  if (copy.value_or(false))
    tensor = value_of(without_gil([&tensor] { return tensor.copy_to(tensor.device()); }));
  // DLPack has -1 for "no stream", and 1 for the default one.
  std::optional<CudaStream> stream;
  if (const std::intptr_t number = stream_number.value_or(1); number > 0)
    stream = number == 1 ? nullptr : std::bit_cast<CudaStream>(number);
  if (!version || version->first < 1)
    return capsule_for<DLManagedTensor, plain_capsule>(to_dlpack(std::move(tensor), stream));
  return capsule_for<DLManagedTensorVersioned, versioned_capsule>(
      to_dlpack_versioned(std::move(tensor), stream));
}

/// For an owner of GPU memory that has no DLPack.
nb::object cuda_bytes(nb::handle owner, std::uintptr_t address, std::size_t size) {
  Pin pin(new Pinned{.owner = owner.inc_ref().ptr()});
  Buffer memory;
  if (size > 0) {
    memory = value_of(
        unsafe::borrow_cuda(std::bit_cast<void*>(address), size, [pin = std::move(pin)] {}));
  }
  const Shape shape{static_cast<std::int64_t>(size)};
  return share(value_of(Tensor::wrap(ElementType::uint8, shape, std::move(memory))));
}

}  // namespace

nb::object share(Tensor tensor) { return nb::cast(SharedTensor(std::move(tensor))); }

void bind_tensor(nb::module_& module) {
  using namespace nb::literals;
  static const std::array<PyType_Slot, 2> slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(view_tensor)}, {}}};
  const auto shape = [](const SharedTensor& self) {
    nb::list lengths;
    for (const Py_ssize_t length : self.shape) lengths.append(length);
    return nb::tuple(lengths);
  };
  nb::class_<SharedTensor>(module, "Tensor", nb::type_slots(slots.data()),
                           "A dense, row-major array. numpy.from_dlpack and torch.from_dlpack wrap "
                           "it without a copy.")
      .def_prop_ro("shape", shape, "The length of each dimension.")
      .def_prop_ro(
          "dtype", [](const SharedTensor& self) { return str_of(to_string(self.tensor->type())); },
          "The element type, such as 'float32'.")
      .def_prop_ro(
          "device", [](const SharedTensor& self) { return str_of(self.tensor->device().name()); },
          "'cpu' or 'cuda:N'.")
      .def_prop_ro(
          "nbytes", [](const SharedTensor& self) { return self.tensor->buffer().size(); },
          "The size of the elements together.")
      .def("__dlpack__", export_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      // NumPy tries this when the buffer protocol has failed, before it makes an array of one
      // object.
      .def("__array__",
           [](nb::pointer_and_handle<SharedTensor> self, const nb::args&, const nb::kwargs&) {
             return call_helper("ferry._arrays", "as_numpy", nb::make_tuple(self.h));
           })
      .def("__dlpack_device__", &SharedTensor::dlpack_device)
      .def("__repr__", [](nb::pointer_and_handle<SharedTensor> self) {
        return nb::str("<ferry.Tensor {0.dtype} {0.shape} on {0.device}>").format(self.h);
      });
  module.def("cuda_bytes", cuda_bytes);
}

}  // namespace ferry::python
