#pragma once

#include <tuple>
#include <type_traits>
#include <utility>

#include "ferry/actor/types.hpp"
#include "ferry/detail/map_future.hpp"

// The answers to requests, as futures of their values.

namespace ferry::detail {

Error unexpected_answer(const caf::message& answer);

template <class T>
Future<T> answer_as(Future<caf::message> answer) {
  return map_future(std::move(answer),
                    []([[maybe_unused]] const caf::message& message) -> Result<T> {
                      if constexpr (std::is_void_v<T>) {
                        return {};
                      } else if constexpr (std::is_same_v<T, caf::message>) {
                        return message;
                      } else {
                        if (!message.match_elements<T>()) return unexpected_answer(message);
                        return message.get_as<T>(0);
                      }
                    });
}

template <class... Values, std::size_t... Index>
std::tuple<Values...> values_in(const caf::message& message,
                                std::index_sequence<Index...> /*indices*/) {
  return {message.get_as<Values>(Index)...};
}

/// The second parameter is CAF's list of the answer's types.
template <template <class...> class List, class... Values>
auto answer_with(Future<caf::message> answer, List<Values...> /*types*/) {
  if constexpr ((std::is_same_v<Values, caf::unit_t> && ...)) {
    return answer_as<void>(std::move(answer));
  } else if constexpr (sizeof...(Values) == 1) {
    return answer_as<Values...>(std::move(answer));
  } else {
    using Tuple = std::tuple<Values...>;
    return map_future(std::move(answer), [](const caf::message& message) -> Result<Tuple> {
      if (!message.match_elements<Values...>()) return unexpected_answer(message);
      return values_in<Values...>(message, std::index_sequence_for<Values...>());
    });
  }
}

/// The answer to a request of `Args` to a `Handle`, which must have such a request.
template <class Handle, class... Args>
auto typed_answer(Future<caf::message> answer) {
  if constexpr (std::is_same_v<typename Handle::signatures, caf::none_t>) {
    static_assert(sizeof(Handle) == 0,
                  "typed_request needs a typed handle: for a caf::actor, write request<Answer>");
    return answer;
  } else {
    using Response =
        caf::response_type<typename Handle::signatures, caf::detail::strip_and_convert_t<Args>...>;
    static_assert(Response::valid,
                  "the actor's interface has no request with these argument types, which must "
                  "match exactly: 1 is no double and no std::int64_t");
    if constexpr (Response::valid) {
      return answer_with(std::move(answer), typename Response::type());
    } else {
      return answer;
    }
  }
}

}  // namespace ferry::detail
