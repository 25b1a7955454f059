#include "actors/endpoint/connecting/greetings.hpp"

#include "core/os/socket.hpp"
#include "ferry/byte_span.hpp"
#include "ferry/try.hpp"

namespace ferry::detail {
namespace {

Task<Result<VersionRange>> receive_preamble(SetupChannel& channel, Guard own,
                                            std::string preamble) {
  FERRY_CO_TRY(check_preamble(preamble));
  while (preamble.size() <= preamble_size) {
    FERRY_CO_TRY(const std::string part,
                 co_await channel.read_some(preamble_size + 1 - preamble.size()));
    preamble += part;
    FERRY_CO_TRY(check_preamble(preamble));
  }
  FERRY_CO_TRY(check_guard(own, static_cast<Guard>(preamble.back())));
  co_return versions_in(preamble);
}

Task<Result<Hello>> receive_hello(SetupChannel& channel, const Hello& own, VersionRange announced) {
  FERRY_CO_TRY(const std::string message, co_await channel.receive());
  FERRY_CO_TRY(Hello peer, decode_hello(message, announced));
  if (own.encrypt || peer.encrypt) channel.keep_encrypting();
  co_return peer;
}

}  // namespace

Task<Result<Hello>> greet_acceptor(SetupChannel& channel,
                                   std::shared_ptr<const Credentials> credentials,
                                   const Hello& own) {
  const Guard guard = credentials ? Guard::secret : Guard::open;
  const std::string hello = SetupChannel::framed(encode(own));
  const std::string opening = encode_preamble(guard) + (credentials ? "" : hello);
  const std::string nothing_yet;
  // Read even if the write fails: an acceptor that has hung up may have sent its reason first.
  const Result<void> sent = co_await channel.write(opening);
  FERRY_CO_TRY(const VersionRange announced,
               co_await receive_preamble(channel, guard, nothing_yet));
  FERRY_CO_TRY(sent);
  if (credentials) {
    FERRY_CO_TRY(co_await channel.authenticate(credentials, true));
    FERRY_CO_TRY(co_await channel.write(hello));
  }
  co_return co_await receive_hello(channel, own, announced);
}

Task<Result<Hello>> greet_dialler(SetupChannel& channel,
                                  std::shared_ptr<const Credentials> credentials, Hello& own,
                                  std::string first_bytes) {
  const Guard guard = credentials ? Guard::secret : Guard::open;
  const Result<VersionRange> heard = co_await receive_preamble(channel, guard, first_bytes);
  // Send the preamble even to a dialler that is about to be refused, so that it can tell why.
  FERRY_CO_TRY(channel.write_later(encode_preamble(guard)));
  FERRY_CO_TRY(const VersionRange announced, heard);
  if (credentials) FERRY_CO_TRY(co_await channel.authenticate(credentials, false));
  FERRY_CO_TRY(Hello peer, co_await receive_hello(channel, own, announced));
  own.purpose = peer.purpose;
  FERRY_CO_TRY(channel.write_later(SetupChannel::framed(encode(own))));
  co_return peer;
}

void refuse_as_busy(const Fd& socket) {
  const std::string opening = encode_preamble(Guard::busy);
  send_with_descriptor(socket.get(), ByteSpan(opening).get(), -1);
}

}  // namespace ferry::detail
