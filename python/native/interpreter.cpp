#include "python/native/interpreter.hpp"

#include <string>

namespace ferry::python {
namespace {

[[noreturn]] void raise_wrong_type(nb::handle value, std::string_view what, const char* expected) {
  const std::string subject(what);
  PyErr_Format(PyExc_TypeError, "%s must be %s, not %s", subject.c_str(), expected,
               Py_TYPE(value.ptr())->tp_name);
  throw nb::python_error();
}

}  // namespace

nb::object call_helper(const char* module, const char* function, const nb::tuple& arguments) {
  PyObject* found = enter_python([module] { return PyImport_ImportModule(module); });
  if (found == nullptr) throw nb::python_error();
  const nb::object callable = nb::steal(found).attr(function);
  PyObject* result =
      enter_python([&] { return PyObject_CallObject(callable.ptr(), arguments.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

void raise(const Error& error) {
  const auto cause = error.cause();
  const std::error_code code = error.error_code();
  const int os_error = code == make_error_code(error.code()) ? 0 : code.value();
  const nb::object exception =
      call_helper("ferry._errors", "from_code",
                  nb::make_tuple(static_cast<int>(error.code()), str_of(error.message()),
                                 cause ? static_cast<int>(*cause) : 0, os_error));
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

nb::str str_of(std::string_view text) {
  PyObject* decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

std::string_view text_of(nb::handle text, std::string_view what) {
  if (!PyUnicode_Check(text.ptr())) raise_wrong_type(text, what, "a str");
  Py_ssize_t size = 0;
  const char* letters = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (letters == nullptr) throw nb::python_error();
  return {letters, static_cast<std::size_t>(size)};
}

std::uint64_t number_of(nb::handle number, std::string_view what) {
  if (PyIndex_Check(number.ptr()) == 0) raise_wrong_type(number, what, "an int");
  const nb::object index = nb::steal(PyNumber_Index(number.ptr()));
  if (!index.is_valid()) throw nb::python_error();
  const std::uint64_t value = PyLong_AsUnsignedLongLong(index.ptr());
  if (value == UINT64_MAX && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    raise({Errc::invalid_argument, std::string(what) + " must be from 0 to 2**64 - 1"});
  }
  return value;
}

Duration duration_of(nb::handle seconds, std::string_view what) {
  double value = 0;
  if (!nb::try_cast(seconds, value)) raise_wrong_type(seconds, what, "a number of seconds");
  if (!(value >= 0))
    raise({Errc::invalid_argument, std::string(what) + " must be 0 or more seconds"});
  return std::chrono::duration<double>(value);
}

}  // namespace ferry::python
