#pragma once

#include <string>

#include "ferry/detail/coding.hpp"
#include "ferry/endpoint.hpp"

// A method's signature: its types in words. Each request and reply starts with the hash of that.

namespace ferry::detail::typed {

struct Signature {
  std::string text;
  std::uint64_t hash;
};

template <class T>
struct ItemOf {};
template <class T>
struct ItemOf<StreamOf<T>> {
  using Type = T;
};

template <class T>
void spell_side(Spelling& out) {
  if constexpr (std::is_void_v<T>) {
    out.text += "void";
  } else if constexpr (is_stream<T>) {
    out.text += "stream of ";
    spell<typename ItemOf<T>::Type>(out);
  } else {
    spell<T>(out);
  }
}

template <class Request, class Reply>
const Signature& signature_of() {
  // Never destroyed, because a worker's thread may use it while the process exits.
  static const Signature* const signature = [] {
    Spelling out;
    spell_side<Request>(out);
    out.text += " -> ";
    spell_side<Reply>(out);
    return new Signature{out.text, hash_name(out.text)};
  }();
  return *signature;
}

}  // namespace ferry::detail::typed
