#pragma once

#include <string>
#include <vector>

#include "ferry/ferry.hpp"
#include "python/native/share.hpp"
#include "python/native/tags.hpp"

// The values of operations as Python objects.

namespace ferry::python {

/// A handle that a call such as `close` consumes. Using it afterwards is an error, and not an
/// abort.
template <class Handle>
class Consumable {
 public:
  Consumable(Handle handle, const char* if_consumed)
      : handle_(std::move(handle)), if_consumed_(if_consumed) {}

  Handle& get() {
    if (!handle_) raise({Errc::closed, if_consumed_});
    return *handle_;
  }
  Handle take() {
    Handle handle = std::move(get());
    drop();
    return handle;
  }
  void drop() noexcept { handle_.reset(); }

 private:
  std::optional<Handle> handle_;
  const char* if_consumed_;
};

/// A number, or an instance of a bound class.
template <class T>
nb::object to_python(T value) {
  return nb::cast(std::move(value));
}

inline nb::object to_python(Buffer buffer) { return share(std::move(buffer)); }
inline nb::object to_python(Bytes bytes) { return share(std::move(bytes)); }
inline nb::object to_python(Tensor tensor) { return share(std::move(tensor)); }
inline nb::object to_python(const WorkerAddress& address) { return str_of(address.text()); }
inline nb::object to_python(const EndpointInfo& info) { return str_of(to_string(info)); }

inline nb::object to_python(RegionKey key) {
  return nb::bytes(key.bytes().data(), key.bytes().size());
}

inline nb::object to_python(Probe probe) {
  return nb::cast(Consumable(std::move(probe), "the probe's message has been taken or given up"));
}

inline nb::object to_python(Group group) {
  return nb::cast(Consumable(std::move(group), "the group is closed"));
}

template <class T>
nb::object to_python(std::vector<T> values) {
  nb::list list;
  for (T& value : values) list.append(to_python(std::move(value)));
  return std::move(list);
}

inline nb::object to_python(Message message) {
  return nb::make_tuple(python_tag(message.tag), share(std::move(message.data)));
}

inline nb::object to_python(Filled filled) {
  return nb::make_tuple(python_tag(filled.tag), filled.size);
}

inline nb::object to_python(Frames frames) { return to_python(std::move(frames.frames)); }

template <class T>
nb::object to_python(From<T> received) {
  return nb::make_tuple(std::move(received.sender),
                        to_python(std::move(static_cast<T&>(received))));
}

}  // namespace ferry::python
