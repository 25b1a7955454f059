#include "python/native/tags.hpp"

#include "python/native/module.hpp"

namespace ferry::python {
namespace {

Channel channel_of(nb::handle channel) {
  if (PyUnicode_Check(channel.ptr())) return Channel(text_of(channel, "a channel"));
  const std::uint64_t number = number_of(channel, "a channel that is no str");
  if (number > UINT32_MAX) raise({Errc::invalid_argument, "a channel must be below 2**32"});
  return Channel(static_cast<std::uint32_t>(number));
}

// A number or a name says nothing of a channel, so it equals a tag of any.
nb::object equals(const Tag& self, nb::handle other) {
  if (nb::isinstance<Tag>(other)) return nb::bool_(self == nb::cast<Tag>(other));
  if (PyUnicode_Check(other.ptr())) return nb::bool_(self == tag_of(other).in(self.channel()));
  if (PyLong_Check(other.ptr()))
    return nb::bool_(!self.named() && nb::int_(self.value()).equal(other));
  return nb::borrow(Py_NotImplemented);
}

nb::str describe(const Tag& tag) {
  return nb::str(tag.named() ? "<ferry.Tag named {:#x} in channel {}>"
                             : "<ferry.Tag {} in channel {}>")
      .format(tag.value(), tag.channel().number());
}

void make_tag(Tag* self, nb::handle value, nb::handle channel) {
  new (self) Tag(tag_of(value).in(channel_of(channel)));
}

void make_pattern(TagPattern* self, nb::handle value, nb::handle mask, nb::handle channel) {
  const TagPattern pattern =
      mask.is_none() ? pattern_of(value)
                     : TagPattern::masked(number_of(value, "the value of a masked pattern"),
                                          number_of(mask, "a mask"));
  new (self) TagPattern(pattern.in(channel_of(channel)));
}

}  // namespace

Tag tag_of(nb::handle tag) {
  if (PyUnicode_Check(tag.ptr())) return text_of(tag, "a tag");
  if (!PyLong_Check(tag.ptr()) && nb::isinstance<Tag>(tag)) return nb::cast<Tag>(tag);
  return number_of(tag, "a tag that is no str");
}

TagPattern pattern_of(nb::handle pattern) {
  if (pattern.is_none()) return any_tag;
  return nb::isinstance<TagPattern>(pattern) ? nb::cast<TagPattern>(pattern) : tag_of(pattern);
}

nb::object python_tag(Tag tag) {
  return tag == Tag(tag.value()) ? nb::int_(tag.value()) : nb::cast(tag, nb::rv_policy::copy);
}

void bind_tags(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Tag> tag(module, "Tag",
                      "A number or a name in a channel. It equals that number or name. A name "
                      "travels as its hash, so a received tag does not have the text.");
  tag.def("__init__", make_tag, "value"_a, "channel"_a = 0)
      .def_prop_ro(
          "value", [](const Tag& self) { return self.value(); },
          "The number, or the hash of the name.")
      .def("__eq__", equals, nb::is_operator())
      .def("__repr__", describe);
  // It cannot have the hash of the text that it equals.
  tag.attr("__hash__") = nb::none();
  nb::class_<TagPattern>(module, "Pattern",
                         "The tags of one channel that a receive accepts: all of them, or the "
                         "numbers that agree with `value` in the bits of `mask`.")
      .def("__init__", make_pattern, "value"_a = nb::none(), "mask"_a = nb::none(),
           "channel"_a = 0);
}

}  // namespace ferry::python
