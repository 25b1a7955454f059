#pragma once

#include <chrono>
#include <string>
#include <tuple>
#include <variant>

#include "ferry/codec.hpp"
#include "ferry/detail/encoding.hpp"
#include "ferry/detail/fields_of.hpp"
#include "ferry/detail/operation.hpp"

// How each kind of type is encoded, decoded, and spelled in a method's signature. Every value takes
// at least one byte, so a count from a peer can be checked against the bytes that are left.

namespace ferry::detail::typed {

/// A signature that is being spelled.
struct Spelling {
  std::string text;
  std::vector<const void*> open_structs;
};

template <class T>
struct Coding {
  static_assert(sizeof(T) == 0,
                "this type cannot be part of a method: use numbers, strings, Bytes, standard "
                "containers and plain structs of those, or specialize ferry::CodecTraits");
};

template <class T>
concept HasCodec = requires { sizeof(CodecTraits<T>); };

template <class T>
inline constexpr bool is_array = false;
template <class T, std::size_t N>
inline constexpr bool is_array<std::array<T, N>> = true;

template <class T>
concept Raw = !HasCodec<T> && !is_array<T> && (WireSafe<T> || std::is_enum_v<T>);

template <class T>
concept Container = !HasCodec<T> && requires(T& all, typename T::value_type one) {
  all.clear();
  all.size();
  all.insert(all.end(), std::move(one));
};

template <class T>
concept PlainStruct =
    !HasCodec<T> && !Raw<T> && !is_array<T> && std::is_class_v<T> && std::is_aggregate_v<T>;

template <class T>
void encode(Encoder& out, const T& value) {
  Coding<T>::encode(out, value);
}
template <class T>
[[nodiscard]] bool decode(Decoder& in, T& value) {
  return Coding<T>::decode(in, value);
}
template <class T>
void spell(Spelling& out) {
  Coding<std::remove_const_t<T>>::spell(out);
}

template <class... T>
void spell_list(Spelling& out, const char* open, [[maybe_unused]] const char* between,
                const char* close) {
  out.text += open;
  [[maybe_unused]] const char* before = "";
  ((out.text += std::exchange(before, between), spell<T>(out)), ...);
  out.text += close;
}

template <class... T>
void encode_fields(Encoder& out, const T&... fields) {
  if constexpr (sizeof...(T) == 0) out.put_number(0);
  (encode(out, fields), ...);
}

template <class... T>
bool decode_fields(Decoder& in, T&... fields) {
  if constexpr (sizeof...(T) == 0) {
    std::uint64_t zero = 0;
    return in.take_number(zero) && zero == 0;
  } else {
    return (decode(in, fields) && ...);
  }
}

template <HasCodec T>
struct Coding<T> {
  static void encode(Encoder& out, const T& value) {
    const auto encoded = CodecTraits<T>::encode(value);
    out.put_sized(std::as_bytes(std::span(encoded)));
  }
  static bool decode(Decoder& in, T& value) {
    std::span<const std::byte> bytes;
    if (!in.take_sized(bytes)) return false;
    Result<T> decoded = CodecTraits<T>::decode(bytes);
    if (!decoded) in.failure = decoded.error();
    if (decoded) value = std::move(*decoded);
    return decoded.ok();
  }
  static void spell(Spelling& out) { out.text += CodecTraits<T>::name(); }
};

template <Raw T>
struct Coding<T> {
  static void encode(Encoder& out, const T& value) { out.put(&value, sizeof value); }
  static bool decode(Decoder& in, T& value) { return in.take(&value, sizeof value); }
  static void spell(Spelling& out) {
    // Whether `char` has a sign depends on the processor.
    out.text += std::is_same_v<T, char> || std::is_same_v<T, std::byte> ? "u"
                : std::is_enum_v<T>                                     ? "enum"
                : std::is_floating_point_v<T>                           ? "f"
                : std::is_signed_v<T>                                   ? "i"
                : std::is_unsigned_v<T>                                 ? "u"
                                                                        : "raw";
    out.text += std::to_string(8 * sizeof(T));
  }
};

template <>
struct Coding<bool> {
  static void encode(Encoder& out, bool value) { out.put_number(value ? 1 : 0); }
  static bool decode(Decoder& in, bool& value) {
    std::uint64_t number = 0;
    if (!in.take_number(number)) return false;
    value = number == 1;
    return number <= 1;
  }
  static void spell(Spelling& out) { out.text += "bool"; }
};

template <>
struct Coding<Bytes> {
  static void encode(Encoder& out, const Bytes& value) { out.put_bytes(value); }
  static bool decode(Decoder& in, Bytes& value) { return in.take_bytes(value); }
  static void spell(Spelling& out) { out.text += "bytes"; }
};

template <class Rep, class Period>
struct Coding<std::chrono::duration<Rep, Period>> {
  using Span = std::chrono::duration<Rep, Period>;
  static void encode(Encoder& out, Span value) { typed::encode(out, value.count()); }
  static bool decode(Decoder& in, Span& value) {
    Rep count{};
    if (!typed::decode(in, count)) return false;
    value = Span(count);
    return true;
  }
  static void spell(Spelling& out) {
    typed::spell<Rep>(out);
    out.text += " of " + std::to_string(Period::num) + "/" + std::to_string(Period::den) + " s";
  }
};

/// A map's element, with a key that can be assigned.
template <class T>
struct Assignable {
  using Type = T;
};
template <class Key, class Value>
struct Assignable<std::pair<const Key, Value>> {
  using Type = std::pair<Key, Value>;
};

template <Container T>
struct Coding<T> {
  using Element = typename T::value_type;
  static constexpr bool is_flat = Raw<Element> && requires(T& all) {
    all.data();
    all.resize(1);
  };

  static void encode(Encoder& out, const T& all) {
    out.put_number(all.size());
    if constexpr (is_flat) {
      out.put(all.data(), all.size() * sizeof(Element));
    } else {
      if (out.depth == deepest_nesting) return out.fail(nested_too_deeply());
      ++out.depth;
      for (const Element& one : all) typed::encode(out, one);
      --out.depth;
    }
  }

  static bool decode(Decoder& in, T& all) {
    std::uint64_t count = 0;
    if (!in.take_number(count) || count > in.left() / (is_flat ? sizeof(Element) : 1)) return false;
    if constexpr (is_flat) {
      all.resize(count);
      return in.take(all.data(), count * sizeof(Element));
    } else {
      if (in.depth == deepest_nesting || !in.take_memory(count, sizeof(Element))) return false;
      ++in.depth;
      all.clear();
      for (; count > 0; --count) {
        typename Assignable<Element>::Type one{};
        if (!typed::decode(in, one)) return false;
        all.insert(all.end(), std::move(one));
      }
      --in.depth;
      return true;
    }
  }

  static void spell(Spelling& out) {
    if constexpr (std::is_same_v<T, std::string>) {
      out.text += "string";
    } else {
      spell_list<Element>(out, "[", "", "]");
    }
  }
};

template <class T, std::size_t N>
struct Coding<std::array<T, N>> {
  static void encode(Encoder& out, const std::array<T, N>& all) {
    if constexpr (N == 0) encode_fields(out);
    for (const T& one : all) typed::encode(out, one);
  }
  static bool decode(Decoder& in, std::array<T, N>& all) {
    for (T& one : all) {
      if (!typed::decode(in, one)) return false;
    }
    return N > 0 || decode_fields(in);
  }
  static void spell(Spelling& out) {
    spell_list<T>(out, "[", "", "; ");
    out.text += std::to_string(N) + "]";
  }
};

template <class T>
struct Coding<std::optional<T>> {
  static void encode(Encoder& out, const std::optional<T>& value) {
    typed::encode(out, value.has_value());
    if (value) typed::encode(out, *value);
  }
  static bool decode(Decoder& in, std::optional<T>& value) {
    bool present = false;
    value.reset();
    return typed::decode(in, present) && (!present || typed::decode(in, value.emplace(T{})));
  }
  static void spell(Spelling& out) { spell_list<T>(out, "", "", "?"); }
};

template <class... T>
struct Coding<std::variant<T...>> {
  static void encode(Encoder& out, const std::variant<T...>& value) {
    out.put_number(value.index());
    std::visit([&out](const auto& held) { typed::encode(out, held); }, value);
  }
  static bool decode(Decoder& in, std::variant<T...>& value) {
    std::uint64_t index = 0;
    return in.take_number(index) && decode_one(in, value, index, std::index_sequence_for<T...>());
  }
  template <std::size_t... I>
  static bool decode_one(Decoder& in, std::variant<T...>& value, std::uint64_t index,
                         std::index_sequence<I...> /*all*/) {
    return ((index == I && typed::decode(in, value.template emplace<I>())) || ...);
  }
  static void spell(Spelling& out) { spell_list<T...>(out, "(", " | ", ")"); }
};

template <class Tuple, class... T>
struct TupleCoding {
  static void encode(Encoder& out, const Tuple& value) {
    std::apply([&out](const auto&... fields) { encode_fields(out, fields...); }, value);
  }
  static bool decode(Decoder& in, Tuple& value) {
    return std::apply([&in](auto&... fields) { return decode_fields(in, fields...); }, value);
  }
  static void spell(Spelling& out) { spell_list<T...>(out, "{", ", ", "}"); }
};
template <class... T>
struct Coding<std::tuple<T...>> : TupleCoding<std::tuple<T...>, T...> {};
template <class A, class B>
struct Coding<std::pair<A, B>> : TupleCoding<std::pair<A, B>, A, B> {};

template <PlainStruct T>
struct Coding<T> {
  /// Whether the struct's bytes are its encoding. Copying them at once also spares the processor a
  /// stall, where a wide load follows the narrow stores of the fields.
  template <class... Field>
  static constexpr bool is_packed =
      ((Raw<Field> && !std::is_same_v<Field, bool>) && ...) &&
      (sizeof(Field) + ... + 0) == sizeof(T) && std::is_trivially_copy_assignable_v<T>;

  static void encode(Encoder& out, const T& value) {
    with_fields(value, [&]<class... Field>(const Field&... fields) {
      is_packed<Field...> ? out.put(&value, sizeof value) : encode_fields(out, fields...);
    });
  }
  static bool decode(Decoder& in, T& value) {
    return with_fields(value, [&]<class... Field>(Field&... fields) {
      return is_packed<Field...> ? in.take(&value, sizeof value) : decode_fields(in, fields...);
    });
  }

  // A struct within itself is spelled as its level of nesting.
  static void spell(Spelling& out) {
    static char identity = 0;
    for (std::size_t level = 0; level < out.open_structs.size(); ++level) {
      if (out.open_structs[level] != &identity) continue;
      out.text += '^';
      out.text += std::to_string(level);
      return;
    }
    out.open_structs.push_back(&identity);
    const T example{};
    with_fields(example, [&out]<class... Field>(const Field&... /*fields*/) {
      spell_list<Field...>(out, "{", ", ", "}");
    });
    out.open_structs.pop_back();
  }
};

/// A `wrong_type` error for a `what`, such as "reply", that `in` could not decode.
Error malformed(const Decoder& in, std::string_view what);

/// Decodes the next value. `whole` says that nothing may follow it.
template <class T>
Result<T> decode_value(Decoder& in, std::string_view what, bool whole) noexcept {
  return guarded("decoding", [&]() -> Result<T> {
    in.begin_value();
    T value{};
    if (decode(in, value) && (!whole || in.at_end()))
      return Result<T>(std::in_place, std::move(value));
    return malformed(in, what);
  });
}

}  // namespace ferry::detail::typed
