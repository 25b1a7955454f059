// The code in docs/calls.md, word for word.

#include <ferry/ferry.hpp>

namespace snippets::calls {

using namespace std::chrono_literals;

struct Query {
  std::string text;
  std::uint32_t most = 10;
};

struct Hit {
  std::string title;
  float score = 0;
};

inline constexpr ferry::Method<Query, std::vector<Hit>> search("search");

void serve_search(const ferry::Worker& worker) {
  worker.serve(search, [](const Query& query) -> ferry::Result<std::vector<Hit>> {
    if (query.text.empty()) return ferry::Error(ferry::Errc::invalid_argument, "no text");
    return std::vector<Hit>{{query.text, 1}};
  });
}

ferry::Task<ferry::Result<std::size_t>> count_hits(const ferry::Endpoint& peer) {
  const Query query{.text = "ferry"};
  FERRY_CO_TRY(const auto hits, co_await peer.call(search, query, {.timeout = 1s}));
  co_return hits.size();
}

inline constexpr ferry::Method<Query, ferry::StreamOf<Hit>> follow("follow");

// Passes another process's hits on. If its caller gives up, so does the call to `index`.
ferry::Task<ferry::Result<void>> relay(const ferry::Endpoint& index, Query query,
                                       ferry::Writer<Hit> out) {
  auto hits = index.call(follow, query);
  while (auto hit = co_await hits.next()) FERRY_CO_TRY(co_await out.write(*hit));
  co_return hits.status();
}

inline constexpr ferry::Method<ferry::StreamOf<std::string>, std::uint64_t> add_pages("add pages");

ferry::Result<std::uint64_t> upload(const ferry::Endpoint& peer,
                                    const std::vector<std::string>& pages) {
  auto call = peer.call(add_pages);
  for (const std::string& page : pages) FERRY_TRY(call.requests.write(page).wait());
  call.requests.finish();
  return call.reply.wait();
}

bool is_worth_retrying(const ferry::Error& error) {
  return error.code() == ferry::Errc::peer_lost || error.cause() == ferry::Errc::peer_lost;
}

}  // namespace snippets::calls

// What the codec needs of protobuf's base class.
namespace google::protobuf {
class MessageLite {
 public:
  [[nodiscard]] std::string GetTypeName() const;        // NOLINT(readability-identifier-naming)
  [[nodiscard]] std::string SerializeAsString() const;  // NOLINT(readability-identifier-naming)
  bool ParseFromArray(const void* data, int size);      // NOLINT(readability-identifier-naming)
};
}  // namespace google::protobuf

template <std::derived_from<google::protobuf::MessageLite> T>
struct ferry::CodecTraits<T> {
  static std::string name() { return std::string(T().GetTypeName()); }
  static std::string encode(const T& message) { return message.SerializeAsString(); }
  static Result<T> decode(std::span<const std::byte> bytes) {
    T message;
    if (message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return message;
    return Error(Errc::wrong_type, "it is no " + name());
  }
};

namespace snippets::calls {

class Ping : public google::protobuf::MessageLite {};

ferry::Future<Ping> ping(const ferry::Endpoint& peer) {
  return peer.call(ferry::Method<Ping, Ping>("ping"), Ping());
}

}  // namespace snippets::calls
