#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "ferry/tag.hpp"
#include "services/cluster/directory/backend.hpp"

// The records that an embedded directory and its clients exchange. docs/directory.md has the
// format.

namespace ferry::detail::directory {

/// A client's greeting is this name, a space and the newest version that it speaks.
inline constexpr std::string_view greeting_name = "ferry directory";
inline constexpr std::uint32_t format_version = 1;

/// In a channel of its own, so that no receive of the application's matches it.
inline constexpr Tag records_tag = Tag("records").in(Channel("ferry.directory"));

namespace record {

// From a client.

struct Call {
  std::uint64_t id = 0;
  Request request;
};
struct Watch {};
struct Ping {};  ///< The directory sends one back.

// From the directory.

struct Welcome {
  std::uint32_t version = 0;
  std::uint64_t incarnation = 0;
  Nanoseconds uptime{};
};
struct Answer {
  std::uint64_t id = 0;
  Reply reply;
};
struct Failure {
  std::uint64_t id = 0;
  Errc code{};
  std::string message;
};
/// The next `entries` records of the kind `Put` are the whole table.
struct Snapshot {
  std::uint32_t entries = 0;
};
struct Put {
  Entry entry;
};
struct Removal {
  std::string key;
};

}  // namespace record

/// A record's kind on the wire is its index here.
using Record =
    std::variant<record::Welcome, record::Call, record::Answer, record::Failure, record::Watch,
                 record::Snapshot, record::Put, record::Removal, record::Ping>;

void append_record(std::string& bytes, const Record& record);

/// Cuts records out of bytes that come in pieces of any size.
class RecordReader {
 public:
  void add(std::string_view piece);

  /// Nothing while the next record is incomplete. Anything malformed is `protocol_error`.
  Result<std::optional<Record>> next();

 private:
  std::string bytes_;
  std::size_t taken_ = 0;
};

}  // namespace ferry::detail::directory
