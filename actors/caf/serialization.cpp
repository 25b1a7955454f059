#include "actors/caf/serialization.hpp"

#if CAF_MAJOR_VERSION == 0
#include <caf/detail/dynamic_message_data.hpp>

// Ferry's own encoding of a message for CAF 0.17. CAF's encoding spells out the name of every type,
// which is a fifth of a small message's cost, and prints to standard error when it meets an unknown
// type. This encoding is the number of elements, and then each element preceded by CAF's number for
// its type, or by 0 and the type's name.

namespace ferry::detail {
namespace {

/// Makes a one-element message of the type with this `number`, or an empty message if that type is
/// not among `Types`. This needs one allocation where the general path needs three.
template <class... Types>
caf::message lone_element(std::uint8_t number) {
  caf::message message;
  static_cast<void>(
      ((number == caf::type_nr<Types>::value && !(message = caf::make_message(Types())).empty()) ||
       ...));
  return message;
}

}  // namespace

caf::error Encoder::write(const caf::message& message) {
  std::size_t count = message.size();
  if (auto failure = sink_.begin_sequence(count)) return failure;
  for (std::size_t index = 0; index < count; ++index) {
    const caf::rtti_pair type = message.type(index);
    auto number = static_cast<std::uint8_t>(type.first);
    if (auto failure = sink_.apply(number)) return failure;
    if (number == 0) {
      const auto& types = context_.system().types();
      std::string name = types.portable_name(type);
      if (name == types.default_type_name())
        return caf::make_error(caf::sec::unknown_type, type.second->name());
      if (auto failure = sink_.apply(name)) return failure;
    }
    if (auto failure = message.save(index, sink_)) return failure;
  }
  return {};
}

caf::error Decoder::read(caf::message& message) {
  std::size_t count = 0;
  if (auto failure = source_.begin_sequence(count); failure || count == 0) return failure;
  const auto& types = context_.system().types();
  caf::intrusive_ptr<caf::detail::dynamic_message_data> elements;
  for (std::size_t index = 0; index < count; ++index) {
    std::uint8_t number = 0;
    std::string name;
    if (auto failure = source_.apply(number)) return failure;
    if (number >= caf::type_nrs) return caf::sec::unknown_type;
    if (count == 1) {
      message = lone_element<double, bool, std::string>(number);
      if (!message.empty()) return message.load(0, source_);
    }
    if (number == 0) {
      if (auto failure = source_.apply(name)) return failure;
    }
    auto element = number != 0 ? types.make_value(number) : types.make_value(name);
    if (!element) return caf::make_error(caf::sec::unknown_type, name);
    if (auto failure = element->load(source_)) return failure;
    if (!elements) elements = caf::make_counted<caf::detail::dynamic_message_data>();
    elements->append(std::move(element));
  }
  message = caf::message(caf::detail::message_data::cow_ptr(std::move(elements)));
  return {};
}

}  // namespace ferry::detail
#endif
