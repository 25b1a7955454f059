// The records of an embedded directory, and what its table makes of the calls among them.

#include "ferry/detail/panic.hpp"
#include "services/cluster/directory/embedded/format.hpp"
#include "services/cluster/directory/embedded/table.hpp"
#include "tests/fuzz/targets.hpp"

namespace ferry::fuzzing {
namespace {

namespace directory = detail::directory;

/// What the directory writes, its clients must be able to read.
void read_back(const std::string& records) {
  directory::RecordReader reader;
  reader.add(records);
  std::string again;
  while (const auto record = reader.next().expect("read a record back"))
    directory::append_record(again, *record);
  if (again != records) detail::panic("a fuzz target found a fault", "records do not read back");
}

void feed_directory(std::string_view input) {
  constexpr std::size_t piece = 7;
  directory::Table table(0);
  directory::RecordReader reader;
  detail::TimePoint now;
  for (std::size_t start = 0; start < input.size(); start += piece) {
    reader.add(input.substr(start, piece));
    while (true) {
      const auto outcome = reader.next();
      if (!outcome) start = input.size();
      const std::optional<directory::Record> record = outcome ? *outcome : std::nullopt;
      if (!record) break;
      table.expire(now += std::chrono::seconds(1));
      if (const auto* call = std::get_if<directory::record::Call>(&*record))
        static_cast<void>(table.apply(call->request, now));
    }
  }
  read_back(table.snapshot());
  table.expire(now + 2 * detail::Directory::longest_lease);
  read_back(table.take_changes());
  if (table.snapshot() != directory::Table(0).snapshot())
    detail::panic("a fuzz target found a fault", "a key has outlived its lease");
}

std::vector<std::string> directory_seeds() {
  namespace record = directory::record;
  using Kind = directory::Request::Kind;
  std::string calls;
  for (const Kind kind : {Kind::grant, Kind::create, Kind::renew, Kind::update, Kind::get,
                          Kind::remove, Kind::create, Kind::revoke})
    directory::append_record(
        calls, record::Call{1, {kind, "key", "value", 1, 2, std::chrono::minutes(1)}});
  std::string others;
  for (const directory::Record& other : std::initializer_list<directory::Record>{
           record::Welcome{}, record::Answer{}, record::Failure{1, Errc::refused, "why"},
           record::Watch{}, record::Snapshot{1}, record::Put{{"key", "value"}},
           record::Removal{"key"}, record::Ping{}})
    directory::append_record(others, other);
  return {calls, others};
}

}  // namespace

Target directory_target() { return {"directory", feed_directory, directory_seeds}; }

}  // namespace ferry::fuzzing
