#pragma once

#include <memory>

#include "python/native/interpreter.hpp"

// Keeping a Python object's memory in place while Ferry uses it.

namespace ferry::python {

/// A view from the buffer protocol, or a reference to another owner of memory.
struct Pinned {
  Py_buffer view{};
  PyObject* owner = nullptr;
  Pinned* next = nullptr;
};

/// Any thread, with or without the GIL. It only queues the object for `release_unpinned`, because
/// releasing it can run Python code.
struct Unpin {
  void operator()(Pinned* pinned) const noexcept;
};

using Pin = std::unique_ptr<Pinned, Unpin>;

/// With the GIL, and outside any call to Ferry. It runs whenever an operation's result is taken and
/// after each batch of progress, so the queue holds at most what was in flight at the last of
/// those.
void release_unpinned() noexcept;

}  // namespace ferry::python
