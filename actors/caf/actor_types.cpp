#include "actors/caf/actor_types.hpp"

#include <cxxabi.h>

#include <array>
#include <cstdlib>

#include "actors/caf/actor_names.hpp"
#include "core/diagnostics/error.hpp"
#include "core/diagnostics/text.hpp"

namespace ferry::detail {
namespace {

using TypeNames = std::vector<std::string>;

std::string demangled(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : type.name();
}

/// Where the item of a list that starts at `from` ends: at its comma, or at the list's bracket.
std::size_t end_of_item(std::string_view text, std::size_t from) {
  for (int depth = 0; from < text.size(); ++from) {
    const char letter = text[from];
    if (letter == '<' || letter == '(') ++depth;
    if (letter == '>' || letter == ')' ? --depth < 0 : letter == ',' && depth == 0) break;
  }
  return from;
}

/// A type as a program would write it, in the same way for every version of CAF.
std::string plain_type_name(std::string name) {
  using Spelling = std::pair<std::string_view, std::string_view>;
  for (const std::string_view defaulted :
       {", std::allocator<", ", std::char_traits<", ", std::less<"}) {
    for (auto at = name.find(defaulted); at != std::string::npos; at = name.find(defaulted))
      name.erase(at, end_of_item(name, at + 1) - at);
  }
  constexpr std::array<Spelling, 4> parts{{{"__cxx11::", ""},
                                           {" >", ">"},
                                           {"basic_string<char>", "string"},
                                           {"(anonymous namespace)::", ""}}};
  for (const auto& [part, plain] : parts) {
    for (auto at = name.find(part); at != std::string::npos; at = name.find(part))
      name.replace(at, part.size(), plain);
  }
  while (name.ends_with('&')) name.pop_back();
  if (name.ends_with(" const")) name.erase(name.rfind(' '));
  constexpr std::array<Spelling, 10> integers{{{"signed char", "int8_t"},
                                               {"unsigned char", "uint8_t"},
                                               {"short", "int16_t"},
                                               {"unsigned short", "uint16_t"},
                                               {"int", "int32_t"},
                                               {"unsigned int", "uint32_t"},
                                               {"long", "int64_t"},
                                               {"unsigned long", "uint64_t"},
                                               {"long long", "int64_t"},
                                               {"unsigned long long", "uint64_t"}}};
  for (const auto& [integer, plain] : integers) {
    if (name == integer) return std::string(plain);
  }
  return name;
}

#if CAF_MAJOR_VERSION == 0

template <class... Types>
const std::type_info& builtin_type(std::size_t index, caf::detail::type_list<Types...> /*all*/) {
  return *std::array{&typeid(Types)...}.at(index);
}

std::string type_name_at(const caf::message& message, std::size_t index) {
  const auto [number, type] = message.type(index);
  return demangled(number == 0 ? *type : builtin_type(number - 1U, caf::sorted_builtin_types()));
}

const caf::actor_factory& factory_of(const caf::actor_system& system, const std::string& type) {
  return system.config().actor_factories.at(type);
}

#else

std::string type_name_at(const caf::message& message, std::size_t index) {
  return std::string(caf::query_type_name(message.type_at(index)));
}

// The config's getter is private. An explicit instantiation may name it all the same.
using FactoryGetter = caf::actor_factory* (caf::actor_system_config::*)(std::string_view);
FactoryGetter factory_getter();
template <FactoryGetter Getter>
struct FactoryAccess {
  friend FactoryGetter factory_getter() { return Getter; }
};
template struct FactoryAccess<&caf::actor_system_config::get_actor_factory>;

const caf::actor_factory& factory_of(const caf::actor_system& system, const std::string& type) {
  return *(const_cast<caf::actor_system_config&>(system.config()).*factory_getter())(type);
}

#endif

// CAF keeps no list of an actor type's parameters. But its factory is a lambda in a function
// template, so for a function the name of the lambda's type has them:
// "caf::make_actor_factory<caf::behavior (*)(caf::event_based_actor*, int)>(...)::{lambda...}".
std::optional<TypeNames> parameters_of(const caf::actor_factory& factory) {
  constexpr std::string_view maker = "make_actor_factory<";
  constexpr std::string_view opening = " (*)(";
  const std::string text = demangled(factory.target_type());
  const std::size_t start = text.find(maker);
  if (start == std::string::npos) return std::nullopt;
  std::size_t next = text.find(opening, start);
  if (next >= end_of_item(text, start + maker.size()) || text.find("::{lambda", start) < next)
    return std::nullopt;
  TypeNames names;
  for (next += opening.size(); next < text.size() && text[next] != ')';) {
    const std::size_t end = end_of_item(text, next);
    const std::string_view name = trimmed(std::string_view(text).substr(next, end - next));
    // A pointer can only be `self`, which the caller does not pass.
    if (!name.ends_with('*')) names.push_back(plain_type_name(std::string(name)));
    next = end < text.size() && text[end] == ',' ? end + 1 : text.size();
  }
  return names;
}

TypeNames first_types_in(const caf::message& message) {
  constexpr std::size_t most_named = 16;
  TypeNames names;
  for (std::size_t index = 0; index < std::min(message.size(), most_named); ++index)
    names.push_back(plain_type_name(type_name_at(message, index)));
  if (message.size() > most_named) names.emplace_back("...");
  return names;
}

}  // namespace

Result<caf::strong_actor_ptr> spawn_by_type(caf::actor_system& system, const std::string& type,
                                            caf::message arguments) {
  // First, because the actor gets the arguments with no copy only if nothing else refers to them.
  const std::string given = joined(first_types_in(arguments), ", ");
  auto actor = system.spawn<caf::strong_actor_ptr>(type, std::move(arguments), nullptr, false);
  release_runtime_at_thread_end();
  if (actor) {
    set_default_name(*actor, type);
    return *actor;
  }
  if (actor.error() != caf::sec::cannot_spawn_actor_from_arguments)
    return make_error(Errc::not_found, "no actor type {} was added", in_quotes(type));
  if (const auto expected = parameters_of(factory_of(system, type))) {
    return make_error(Errc::invalid_argument, "the actor type {} takes ({}), and was given ({})",
                      in_quotes(type), joined(*expected, ", "), given);
  }
  return make_error(Errc::invalid_argument, "the actor type {} does not take the arguments ({})",
                    in_quotes(type), given);
}

}  // namespace ferry::detail
