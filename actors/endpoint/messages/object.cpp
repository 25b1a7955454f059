#include "ferry/object.hpp"

#include "actors/caf/serialization.hpp"
#include "actors/endpoint/messages/send_operation.hpp"
#include "ferry/actor.hpp"

namespace ferry::detail {

Result<Buffer> save_object(const std::function<caf::error(Sink&)>& save) {
  return guarded("serializing an object", [&]() -> Result<Buffer> {
    Encoded bytes;
    Encoder encoder(nullptr, bytes);
    if (const caf::error failure = save(encoder.sink())) {
      return make_error(Errc::invalid_argument, "cannot serialize the object: {}",
                        from_caf_error(failure).message());
    }
    return Buffer::adopt(std::move(bytes));
  });
}

Result<void> load_object(std::span<const std::byte> bytes,
                         const std::function<caf::error(ByteSource&)>& load) {
  return guarded("deserializing an object", [&]() -> Result<void> {
    Decoder source(nullptr, bytes);
    const caf::error failure = load(source.source());
    if (!failure && source.remaining() == 0) return {};
    return make_error(Errc::wrong_type, "{} bytes are no object of that type: {}", bytes.size(),
                      failure ? from_caf_error(failure).message()
                              : fmt::format("{} are left over", source.remaining()));
  });
}

Future<void> send_serialized(const Endpoint& peer, Tag tag, Result<Buffer> bytes) {
  EndpointState& endpoint = live(Access::state(peer), "Endpoint");
  if (!bytes) return ready_future<void>(endpoint.loop(), bytes.error());
  const Contents contents(tag, bytes->bytes());
  if (endpoint.send_now(contents)) return ready_future<void>(endpoint.loop());
  return SendOperation<Bytes, Error>::create(endpoint, Outgoing::Kind::message, contents,
                                             std::move(*bytes).freeze(), contents.size);
}

}  // namespace ferry::detail
