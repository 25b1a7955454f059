#include <array>

#include "python/native/module.hpp"
#include "python/native/share.hpp"

// The object behind each `memoryview` that Ferry gives out.

namespace ferry::python {
namespace {

struct SharedMemory {
  std::span<const std::byte> bytes;
  bool read_only = false;
  Bytes buffer = {};
  std::shared_ptr<const void> other_owner = {};
};

int view_memory(PyObject* self, Py_buffer* view, int flags) noexcept {
  view->obj = nullptr;
  if (!nb::inst_ready(self)) return PyErr_SetString(PyExc_BufferError, "it has no memory"), -1;
  const auto& memory = *nb::inst_ptr<SharedMemory>(self);
  // Consumers take a null pointer for an error, even with no bytes.
  const void* data = memory.bytes.empty() ? static_cast<const void*>(self) : memory.bytes.data();
  return PyBuffer_FillInfo(view, self, const_cast<void*>(data), std::ssize(memory.bytes),
                           memory.read_only ? 1 : 0, flags);
}

nb::object memoryview_of(SharedMemory memory) {
  PyObject* view = PyMemoryView_FromObject(nb::cast(std::move(memory)).ptr());
  if (view == nullptr) throw nb::python_error();
  return nb::steal(view);
}

nb::object memoryview_of(Bytes bytes, bool read_only) {
  if (bytes.kind() == MemoryKind::device && !bytes.empty())
    raise({Errc::wrong_type, "the data is on a GPU, and only tensors can be received there"});
  const auto view = bytes.bytes();
  return memoryview_of({view, read_only, std::move(bytes)});
}

}  // namespace

nb::object share(Buffer buffer) { return memoryview_of(std::move(buffer).freeze(), false); }

nb::object share(Bytes bytes) { return memoryview_of(std::move(bytes), true); }

nb::object share(std::shared_ptr<const void> owner, std::span<std::byte> bytes) {
  return memoryview_of({.bytes = bytes, .other_owner = std::move(owner)});
}

void bind_memory(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(view_memory)}, {}}};
  const nb::class_<SharedMemory> type(module, "Memory", nb::type_slots(slots.data()));
}

}  // namespace ferry::python
