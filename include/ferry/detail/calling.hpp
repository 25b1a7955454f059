#pragma once

#include "ferry/call_stream.hpp"
#include "ferry/detail/signature.hpp"

// The caller's side of a method.

namespace ferry::detail::typed {

struct EncodedReply {
  Buffer header;
  Buffer payload;
};

/// A call that is being made. Its request is encoded between the constructor and `start`.
class Invocation : Immovable {
 public:
  struct Streams {
    std::shared_ptr<ItemSink> requests;
    ReaderState replies;
    Future<EncodedReply> reply;  ///< Unless there are `replies`.
  };

  Invocation(const Endpoint& peer, Tag id, const Signature& signature,
             const CallOptions& options) noexcept
      : peer_(peer), id_(id), signature_(signature), options_(options) {}

  template <class... Request>
  void encode_request(const Request&... request) noexcept {
    encoder_.finish_with([&](Encoder& out) {
      encode_prefix();
      (encode(out, request), ...);
      static_cast<void>(out);
    });
  }

  Future<EncodedReply> start();
  Streams start_streams(bool of_requests, bool of_replies);

 private:
  void encode_prefix();
  [[nodiscard]] Nanoseconds limit(bool has_streams) const noexcept;
  [[nodiscard]] Error failure() const;

  const Endpoint& peer_;
  Tag id_;
  const Signature& signature_;
  const CallOptions& options_;
  std::optional<Nanoseconds> inherited_;  ///< What is left until the running handler's deadline.
  Encoder encoder_;
};

/// For a reply that does not start with the signature's hash.
Error not_a_reply(Tag id);
Error in_reply_to(Tag id, const Error& error);

template <class Reply>
Future<Reply> decode_reply(Future<EncodedReply>&& encoded, Tag id, std::uint64_t signature) {
  const auto convert = [id, signature](Future<EncodedReply>& finished) noexcept -> Result<Reply> {
    Result<EncodedReply>& reply = operation_of(finished).outcome();
    if (!reply) return take_result(finished).error();
    Decoder in(std::move(reply->header), std::move(reply->payload));
    std::uint64_t hash = 0;
    if (!in.take(&hash, sizeof hash) || hash != signature) return not_a_reply(id);
    if constexpr (std::is_void_v<Reply>) {
      return in.at_end() ? Result<void>() : not_a_reply(id);
    } else {
      Result<Reply> value = decode_value<Reply>(in, "reply", true);
      if (!value) return in_reply_to(id, value.error());
      return value;
    }
  };
  Executor& executor = operation_of(encoded).executor();
  return convert_lazily<Reply>(executor, std::move(encoded), convert);
}

}  // namespace ferry::detail::typed
