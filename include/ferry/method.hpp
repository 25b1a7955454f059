#pragma once

#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

#include "ferry/call_context.hpp"
#include "ferry/call_stream.hpp"
#include "ferry/codec.hpp"
#include "ferry/detail/calling.hpp"
#include "ferry/detail/serving.hpp"
#include "ferry/worker.hpp"

// Typed calls. docs/calls.md is the guide.
//
//   Method<...>                `Endpoint::call` gives   The handler takes        and returns
//   A, B                       Future<B>                A                        B
//   A, StreamOf<B>             Reader<B>                A, Writer<B>             void
//   StreamOf<A>, B             OpenCall<A, B>           Reader<A>                B
//   StreamOf<A>, StreamOf<B>   OpenCall<A, StreamOf<B>> Reader<A>, Writer<B>     void
//
// A handler may also take a `const CallContext&` last. It returns its type as it is, in a `Result`,
// or from a `Task` of either; with a stream it must be a task. That task is cancelled when the
// caller cancels or drops the call, when the deadline passes, and when the connection ends.

namespace ferry {

/// As a method's request or reply: any number of `T`s, one after the other.
template <class T>
struct StreamOf {};

/// A method's name and types. Declare it once, for both sides:
///
///     inline constexpr ferry::Method<Prompt, ferry::StreamOf<Token>> generate("generate");
///
/// Either type may be `void`. Its name is the id of an active message, so `remove_am_handler` takes
/// `id()`.
template <class Request, class Reply>
class Method {
 public:
  constexpr explicit Method(std::string_view name) noexcept
      : id_(name), constant_name_(std::is_constant_evaluated() ? name : std::string_view()) {}

  [[nodiscard]] Tag id() const noexcept {
    // A name that was hashed at compile time has not been remembered for errors and dumps yet.
    if (!constant_name_.empty()) detail::note_if_new(id_.value(), constant_name_, true);
    return id_;
  }

 private:
  Tag id_;
  std::string_view constant_name_;
};

/// A call whose requests are a stream. Both members may be moved elsewhere.
template <class Item, class Reply>
struct [[nodiscard]] OpenCall {
  Writer<Item> requests;
  Future<Reply> reply;
};

template <class Item, class ReplyItem>
struct [[nodiscard]] OpenCall<Item, StreamOf<ReplyItem>> {
  Writer<Item> requests;
  Reader<ReplyItem> replies;
};

namespace detail::typed {

template <class Request, class Reply, class... Value>
auto call_method(const Endpoint& peer, Tag id, const CallOptions& options,
                 const Value&... request) {
  const Signature& signature = signature_of<Request, Reply>();
  Invocation call(peer, id, signature, options);
  call.encode_request(request...);
  if constexpr (!is_stream<Request> && !is_stream<Reply>) {
    return decode_reply<Reply>(call.start(), id, signature.hash);
  } else {
    Invocation::Streams streams = call.start_streams(is_stream<Request>, is_stream<Reply>);
    const auto result = [&] {
      if constexpr (is_stream<Reply>) {
        return Access::make<Reader<typename ItemOf<Reply>::Type>>(std::move(streams.replies));
      } else {
        return decode_reply<Reply>(std::move(streams.reply), id, signature.hash);
      }
    };
    if constexpr (is_stream<Request>) {
      using Item = typename ItemOf<Request>::Type;
      return OpenCall<Item, Reply>{Access::make<Writer<Item>>(std::move(streams.requests)),
                                   result()};
    } else {
      return result();
    }
  }
}

}  // namespace detail::typed

template <detail::OneValue Request, class Reply>
auto Endpoint::call(const Method<Request, Reply>& method,
                    const std::type_identity_t<Request>& request,
                    const CallOptions& options) const {
  return detail::typed::call_method<Request, Reply>(*this, method.id(), options, request);
}

template <class Request, class Reply>
  requires(!detail::OneValue<Request>)
auto Endpoint::call(const Method<Request, Reply>& method, const CallOptions& options) const {
  return detail::typed::call_method<Request, Reply>(*this, method.id(), options);
}

template <class Request, class Reply, class Handler>
void Worker::serve(const Method<Request, Reply>& method, Handler handler) const {
  using Wrapped = detail::typed::MethodHandler<Request, Reply, Handler>;
  set_handler(method.id(), std::make_shared<Wrapped>(std::move(handler)), false);
}

}  // namespace ferry
