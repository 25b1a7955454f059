#pragma once

#include "ferry/call_context.hpp"
#include "ferry/call_stream.hpp"
#include "ferry/detail/handler.hpp"
#include "ferry/detail/signature.hpp"

// The handler's side of a method.

namespace ferry::detail::typed {

/// A call that has reached its method's handler.
class Incoming : Immovable {
 public:
  explicit Incoming(ActiveMessage& message) noexcept
      : in(std::move(message.header), std::move(message.data)), message_(message) {}

  /// Reads what comes before the request, and checks the signature.
  Result<void> open(const Signature& signature) noexcept;

  [[nodiscard]] Call& call() const noexcept { return *Access::state(message_); }
  [[nodiscard]] TimePoint deadline() const noexcept { return deadline_; }
  [[nodiscard]] CallContext context() const;
  [[nodiscard]] ReaderState open_requests() const;
  [[nodiscard]] std::shared_ptr<ItemSink> open_replies() const;

  Decoder in;

 private:
  ActiveMessage& message_;
  std::span<const std::byte> header_;
  TimePoint deadline_ = TimePoint::max();
};

/// Sends a complete reply, or returns why it could not be encoded.
HandlerOutcome send_reply(Call& call, const Encoder& reply) noexcept;

/// Waits until the stream of replies has left, and gives the number of its messages.
Future<std::uint64_t> drain_replies(Call& call);

template <class T, class E>
HandlerOutcome answer(Call& call, std::uint64_t signature, const Result<T, E>& outcome) noexcept {
  if (!outcome) return Error(outcome.error());
  Encoder reply;
  reply.finish_with([&](Encoder& out) {
    out.put(&signature, sizeof signature);
    if constexpr (!std::is_void_v<T>) encode(out, *outcome);
  });
  return send_reply(call, reply);
}

template <class F, class Arguments>
inline constexpr bool takes = false;
template <class F, class... Args>
inline constexpr bool takes<F, std::tuple<Args...>> =
    std::is_invocable_v<F&, Args...> || std::is_invocable_v<F&, Args&...>;

template <class Request, class Reply, class F>
class MethodHandler final : public Handler {
  static auto request_of(Incoming& incoming) {
    if constexpr (is_stream<Request>) {
      using Items = Reader<typename ItemOf<Request>::Type>;
      return std::tuple<Items>(Access::make<Items>(incoming.open_requests()));
    } else {
      return std::tuple<>();
    }
  }
  static auto replies_of(Incoming& incoming) {
    if constexpr (is_stream<Reply>) {
      using Items = Writer<typename ItemOf<Reply>::Type>;
      return std::tuple<Items>(Access::make<Items>(incoming.open_replies()));
    } else {
      return std::tuple<>();
    }
  }

  template <class... Tuples>
  using Joined = decltype(std::tuple_cat(std::declval<Tuples>()...));
  using Value = std::conditional_t<OneValue<Request>, std::tuple<Request>, std::tuple<>>;
  using Required = Joined<Value, decltype(request_of(std::declval<Incoming&>())),
                          decltype(replies_of(std::declval<Incoming&>()))>;
  static constexpr bool wants_context = !takes<F, Required>;
  using Arguments =
      std::conditional_t<wants_context, Joined<Required, std::tuple<CallContext>>, Required>;
  static_assert(takes<F, Arguments>,
                "a method's handler takes the request (a Reader for a stream, nothing for void), "
                "then a Writer if the replies are a stream, and optionally a const CallContext&");

  static auto invoke(F& function, Arguments& arguments) {
    return std::apply([&function](auto&... each) { return invoke_stored(function, each...); },
                      arguments);
  }

  using Returned = decltype(invoke(std::declval<F&>(), std::declval<Arguments&>()));
  static_assert(std::is_same_v<typename Unwrapped<Returned>::Type,
                               std::conditional_t<is_stream<Reply>, void, Reply>>,
                "a method's handler returns the reply's type (void for a stream of replies): as it "
                "is, in a Result, or from a Task of either");
  static_assert(is_task<Returned> || !(is_stream<Request> || is_stream<Reply>),
                "the handler of a method with a stream must return a Task");

 public:
  explicit MethodHandler(F function) : function_(std::make_shared<F>(std::move(function))) {
    cancellable = true;
  }

  using Handler::handle;

  [[nodiscard]] bool starts_tasks() const noexcept override { return is_task<Returned>; }

  Handled handle(ActiveMessage& message, Executor& worker) noexcept override {
    Incoming incoming(message);
    if (auto opened = incoming.open(signature_); !opened) return HandlerOutcome(opened.error());
    if constexpr (OneValue<Request>) {
      Result<Request> request = decode_value<Request>(incoming.in, "request", true);
      if (!request) return HandlerOutcome(request.error());
      return run(incoming, worker, Value(std::move(*request)));
    } else {
      return run(incoming, worker, {});
    }
  }

 private:
  static Arguments arguments_for(Incoming& incoming, Value&& request) {
    if constexpr (wants_context) {
      return std::tuple_cat(std::move(request), request_of(incoming), replies_of(incoming),
                            std::tuple<CallContext>(incoming.context()));
    } else {
      return std::tuple_cat(std::move(request), request_of(incoming), replies_of(incoming));
    }
  }

  Handled run(Incoming& incoming, Executor& worker, Value&& request) {
    Call& call = incoming.call();
    Arguments arguments = arguments_for(incoming, std::move(request));
    if constexpr (is_task<Returned>) {
      const OriginScope scope({current_origin.endpoint, current_origin.depth, incoming.deadline()});
      auto start = [function = function_, &call](Arguments& stored) {
        return start_task(*function, stored, call);
      };
      auto task = spawn_and_run(worker, std::move(start), std::move(arguments));
      if (!is_stream<Request> && !is_stream<Reply> && task.ready())
        return answer(call, signature_.hash, take_result(task));
      // Whoever runs the handler keeps the call until this future is done.
      return std::move(task).then([&call, signature = signature_.hash](const auto& outcome) {
        return answer(call, signature, outcome);
      });
    } else {
      return answer(call, signature_.hash,
                    guarded("the handler", [&] { return invoke(*function_, arguments); }));
    }
  }

  static auto start_task(F& function, Arguments& arguments, [[maybe_unused]] Call& call) {
    if constexpr (is_stream<Reply>) {
      return run_then_drain(function, arguments, call);
    } else {
      return invoke(function, arguments);
    }
  }

  // The status must follow the items, also when it is a failure.
  static Task<Result<std::uint64_t>> run_then_drain(F& function, Arguments& arguments, Call& call) {
    std::optional<Error> failure;
    try {
      if constexpr (std::is_void_v<typename Returned::ValueType>) {
        co_await invoke(function, arguments);
      } else {
        const auto outcome = co_await invoke(function, arguments);
        if (!outcome) failure = outcome.error();
      }
    } catch (...) {
      failure = current_exception_error("the handler");
    }
    Result<std::uint64_t> messages = co_await drain_replies(call);
    if (failure) co_return *failure;
    co_return messages;
  }

  /// Shared, because the tasks that it starts may outlive this handler.
  std::shared_ptr<F> function_;
  const Signature& signature_ = signature_of<Request, Reply>();
};

}  // namespace ferry::detail::typed
