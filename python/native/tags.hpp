#pragma once

#include "ferry/tag.hpp"
#include "python/native/interpreter.hpp"

namespace ferry::python {

/// From an `int`, a `str` or a `ferry.Tag`.
Tag tag_of(nb::handle tag);

/// From a tag, a `ferry.Pattern`, or `None` for any tag.
TagPattern pattern_of(nb::handle pattern);

/// An `int` for a number in the default channel, and otherwise a `ferry.Tag`.
nb::object python_tag(Tag tag);

}  // namespace ferry::python
