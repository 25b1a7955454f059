// The request of a call is an active message that names a tag for its reply.

#include "actors/endpoint/active/call.hpp"

#include "actors/endpoint/active/call_operation.hpp"
#include "actors/endpoint/active/header.hpp"
#include "core/diagnostics/names.hpp"
#include "ferry/detail/join.hpp"
#include "protocol/failure.hpp"

namespace ferry {
namespace detail {
namespace {

Future<void> answer(Call* call, Result<Bytes> outcome) {
  auto sending = call != nullptr ? call->answer(std::move(outcome)) : Future<void>();
  if (sending.valid()) return sending;
  const Error error(Errc::invalid_argument,
                    call != nullptr ? "the call has been answered already"
                                    : "the message is no call; answer it with sender.am_send");
  return ready_future<void>(ownerless_executor(), error);
}

}  // namespace

std::string describe_id(Tag id) {
  if (auto name = quoted_name(id)) return std::move(*name);
  return id.named() ? fmt::format("the id whose name hashes to {:#x}", id.value())
                    : fmt::format("id {}", id.value());
}

Error no_handler_for(Tag id) {
  // The caller adds the name, which this side may never have seen.
  return make_error(Errc::not_found, "there is no handler for {}",
                    id.named() && !quoted_name(id) ? "that name" : describe_id(id));
}

Call::~Call() {
  if (!answered_) ignore(answer(Error(Errc::refused, "the handler did not reply")));
}

void Call::keep_connection() { handle_ = endpoint_.handle(); }

bool Call::try_answer(const Bytes& reply) noexcept {
  // Another thread may have answered before it dropped its share.
  std::atomic_thread_fence(std::memory_order_acquire);
  const Slice& memory = Access::state(reply);
  if (memory.via_gpu() || !endpoint_.loop().can_call() ||
      answered_.load(std::memory_order_relaxed) ||
      !endpoint_.session().try_send(reply_tag(number_), memory.bytes))
    return false;
  answered_.store(true, std::memory_order_relaxed);
  return true;
}

Future<void> Call::answer(Result<Bytes> outcome, Part header) {
  if (answered_.exchange(true)) return {};
  const std::string failure = outcome ? "" : encode_failure(outcome.error());
  Bytes reply = outcome ? std::move(*outcome) : Bytes();
  Contents contents(reply_tag(number_), Access::state(reply),
                    outcome ? header : ByteSpan(failure).get());
  if (!outcome) contents.layout = Layout::failure;
  if (endpoint_.loop().can_call() && endpoint_.session().try_send(contents))
    return ready_future<void>(endpoint_.loop());
  return SendOperation<Bytes, Error>::create(endpoint_, Outgoing::Kind::message, contents,
                                             std::move(reply));
}

void Call::give_up(Errc reason) noexcept {
  given_up_ = reason;
  answered_ = true;
  if (!streams) return;
  close_streams({reason, reason == Errc::timed_out   ? "the call's deadline has passed"
                         : reason == Errc::cancelled ? "the call was cancelled"
                                                     : "the connection to the caller has ended"});
}

std::optional<Errc> Call::given_up() const noexcept {
  const Errc reason = given_up_;
  return reason != Errc() ? std::optional(reason) : std::nullopt;
}

void Call::close_streams(const Error& reason) noexcept {
  const auto ends = std::move(streams);
  if (ends && ends->sender) ends->sender->close(reason);
  if (ends && ends->receiver) ends->receiver->on_call_ended(reason);
}

}  // namespace detail

using namespace detail;

Future<void> ActiveMessage::reply(Bytes answer) const {
  return detail::answer(state_.get(), std::move(answer));
}

Future<void> ActiveMessage::fail(const Error& reason) const {
  return detail::answer(state_.get(), reason);
}

Future<Buffer> Endpoint::call(Tag id, Bytes request, const CallOptions& options) const {
  EndpointState& endpoint = live(state_, "Endpoint");
  const Part header = options.header.get();
  if (header.size() > max_header_size)
    return ready_future<Buffer>(endpoint.loop(), header_too_long(header));
  const Nanoseconds limit = options.timeout ? options.timeout->get()
                                            : endpoint.worker().context().settings().call_timeout;
  auto* operation = new CallOperation<Buffer>(endpoint, id, limit);
  return operation->launch(request, header, options.delivery);
}

}  // namespace ferry
