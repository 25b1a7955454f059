#include "python/native/borrow.hpp"

#include <cstring>
#include <string>

#include "ferry/unsafe.hpp"
#include "python/native/dlpack.hpp"
#include "python/native/formats.hpp"
#include "python/native/pin.hpp"

namespace ferry::python {
namespace {

[[noreturn]] void refuse_target(const char* reason) {
  raise({Errc::invalid_argument, std::string("cannot write to an array that ") + reason});
}

/// Such an array holds pointers. Writing to it would corrupt the interpreter.
bool holds_objects(const Py_buffer& view) noexcept {
  bool in_name = false;  // A field's name stands between colons.
  for (const char letter : std::string_view(view.format != nullptr ? view.format : "")) {
    if (letter == ':') in_name = !in_name;
    if (letter == 'O' && !in_name) return true;
  }
  return false;
}

/// Null if the array is left to DLPack. Without `typed`, it may have elements for which the
/// protocol has no format, such as NumPy's dates.
Pin view_of(nb::handle array, bool typed) {
  if (PyObject_CheckBuffer(array.ptr()) == 0) return nullptr;
  Pin pin(new Pinned);
  bool has_objects = false;
  if (PyObject_GetBuffer(array.ptr(), &pin->view, PyBUF_RECORDS_RO) == 0) {
    has_objects = holds_objects(pin->view);
  } else {
    if (!typed) PyErr_Clear();
    if (typed || PyObject_GetBuffer(array.ptr(), &pin->view, PyBUF_STRIDED_RO) != 0) {
      nb::python_error refusal;
      if (!nb::hasattr(array, "__dlpack__")) throw refusal;
      return nullptr;
    }
    has_objects = call_helper("ferry._arrays", "holds_objects", nb::make_tuple(array)).is(Py_True);
  }
  if (has_objects) raise({Errc::wrong_type, "an array of Python objects has no bytes to transfer"});
  return pin;
}

Buffer buffer_from(Pin pin, Use use, std::size_t alignment) {
  Py_buffer& view = pin->view;
  const auto size = static_cast<std::size_t>(view.len);
  const bool is_dense = PyBuffer_IsContiguous(&view, 'C') != 0;
  const bool is_aligned = size == 0 || reinterpret_cast<std::uintptr_t>(view.buf) % alignment == 0;
  if (use == Use::write) {
    if (view.readonly != 0) refuse_target("is read-only");
    if (!is_dense) refuse_target("is not contiguous in row-major order");
    if (!is_aligned) refuse_target("is not aligned for its elements");
  }
  if (size == 0) return {};
  if (is_dense && is_aligned && (use == Use::read || view.readonly == 0)) {
    void* data = view.buf;
    return unsafe::borrow(data, size, [pin = std::move(pin)] {});
  }
  Buffer packed = value_of(Buffer::allocate(size));
  if (PyBuffer_ToContiguous(packed.data(), &view, view.len, 'C') != 0) throw nb::python_error();
  return packed;
}

/// The capsule is left unconsumed, so dropping it calls the producer's deleter, with the GIL.
struct ImportedCapsule {
  DLManagedTensor managed{};
  Pin capsule{new Pinned};
};

Tensor tensor_from_dlpack(nb::handle array, Use use) {
  constexpr std::uint64_t read_only_or_copied = 3;
  auto imported = std::make_unique<ImportedCapsule>();
  PyObject* capsule = imported->capsule->owner =
      call_helper("ferry._arrays", "capsule_of", nb::make_tuple(array)).release().ptr();
  DLTensor& source = imported->managed.dl_tensor;
  bool is_writable = true;
  if (PyCapsule_IsValid(capsule, plain_capsule) != 0) {
    source = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, plain_capsule))->dl_tensor;
  } else if (PyCapsule_IsValid(capsule, versioned_capsule) != 0) {
    const auto& versioned =
        *static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule, versioned_capsule));
    if (versioned.version.major != 1) raise({Errc::unsupported, "the tensor is not of DLPack 1"});
    source = versioned.dl_tensor;
    is_writable = (versioned.flags & read_only_or_copied) == 0;
  } else {
    raise({Errc::wrong_type, "the array's __dlpack__ did not give an unused DLPack capsule"});
  }
  if (use == Use::write && !is_writable) refuse_target("is read-only");

  const void* start = static_cast<std::byte*>(source.data) + source.byte_offset;
  imported->managed.manager_ctx = imported.get();
  imported->managed.deleter = [](DLManagedTensor* self) {
    delete static_cast<ImportedCapsule*>(self->manager_ctx);
  };
  Tensor tensor = value_of(from_dlpack(&imported->managed));
  std::ignore = imported.release();
  if (use == Use::write && !tensor.buffer().empty() && tensor.data() != start)
    refuse_target("is not contiguous in row-major order");
  // The producer has ordered its work before the default stream.
  tensor = std::move(tensor).after(nullptr);
  if (use != Use::keep || is_writable) return tensor;
  return value_of(without_gil([&tensor] { return tensor.copy_to(tensor.device()); }));
}

}  // namespace

Buffer borrow_buffer(nb::handle array, Use use) {
  if (Pin pin = view_of(array, false)) return buffer_from(std::move(pin), use, 1);
  return tensor_from_dlpack(array, use).into_buffer();
}

Tensor borrow_tensor(nb::handle array, Use use) {
  Pin pin = view_of(array, true);
  if (!pin) return tensor_from_dlpack(array, use);
  const Py_buffer& view = pin->view;
  const std::string format = view.format != nullptr ? view.format : "B";
  const auto size = static_cast<std::size_t>(view.itemsize);
  const auto type = type_of(format, size);
  if (!type) raise({Errc::unsupported, "a tensor cannot have elements of the format " + format});
  Shape shape(view.shape, view.shape + view.ndim);
  const std::size_t alignment = format.find('Z') == std::string::npos ? size : size / 2;
  return value_of(
      Tensor::wrap(*type, std::move(shape), buffer_from(std::move(pin), use, alignment)));
}

Bytes snapshot_of(nb::handle array) {
  Bytes bytes = borrow_bytes(array);
  if (PyBytes_Check(array.ptr())) return bytes;
  return value_of(without_gil([&bytes] { return bytes.copy_to(Device()); })).freeze();
}

SmallView::SmallView(nb::handle array) noexcept {
  if (PyObject_CheckBuffer(array.ptr()) == 0) return;
  if (PyObject_GetBuffer(array.ptr(), &view_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return;
  }
  is_small_ = view_.len <= largest && !holds_objects(view_);
}

Bytes payload_of(nb::handle array) {
  if (const SmallView small(array); small) return Bytes::copy_of(small.bytes());
  return borrow_bytes(array);
}

}  // namespace ferry::python
