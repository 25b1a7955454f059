#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "tools/ferry/table.hpp"
#include "tools/ferry/top/sample.hpp"

namespace ferry::tools::top {
namespace {

using Lines = std::vector<std::string>;

std::string text_at(const Sample& object, const char* name) {
  return object.at(name).get<std::string>();
}

std::size_t count_at(const Sample& object, const std::string& name) {
  return object.at(name).get<std::size_t>();
}

std::string short_id(const Sample& worker) { return text_at(worker, "id").substr(0, 6); }

std::string scaled(double value, double step, const std::array<const char*, 4>& units) {
  std::size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < units.size(); ++unit) value /= step;
  return fmt::format("{:.{}f}{}", value, unit > 0 && value < 99.95 ? 1 : 0, units.at(unit));
}

std::string count_text(double count) { return scaled(count, 1000, {"", "k", "M", "G"}); }
std::string bytes_text(double bytes) { return scaled(bytes, 1024, {"B", "KiB", "MiB", "GiB"}); }

std::string age_text(double nanoseconds) {
  const double seconds = nanoseconds / 1e9;
  if (seconds < 1) return fmt::format("{:.0f} ms", seconds * 1e3);
  if (seconds < 120) return fmt::format("{:.1f} s", seconds);
  return seconds < 7200 ? fmt::format("{:.0f} min", seconds / 60)
                        : fmt::format("{:.1f} h", seconds / 3600);
}

/// Appends the rates and the queues of a worker or a peer.
TableRow with_traffic(TableRow row, const Sample& subject) {
  const Sample& rates = subject.at("rates");
  for (const std::string direction : {"sent", "received"}) {
    row.push_back(rates.is_null()
                      ? ""
                      : count_text(rates.at("messages_" + direction).get<double>()) + " " +
                            bytes_text(rates.at("bytes_" + direction).get<double>()));
  }
  const Sample& queues = subject.at("queues");
  for (const char* name : {"unfinished_sends", "posted_receives", "unclaimed_messages"})
    row.push_back(count_text(queues.at(name).get<double>()));
  if (const auto bytes = queues.at("unclaimed_bytes").get<double>(); bytes > 0)
    row.back() += " " + bytes_text(bytes);
  return row;
}

std::string peer_label(const Sample& peer) {
  const std::string name = text_at(peer, "name");
  const std::string address = text_at(peer, "address");
  return (name.empty() ? address : name + " at " + address) +
         (peer.at("closing").get<bool>() ? " (closing)" : "");
}

/// A table whose rows are shown in the order of their rank, the highest first.
class Section {
 public:
  explicit Section(TableRow heading) : heading_(std::move(heading)) {}

  void add(TableRow row, double rank = 0) { rows_.emplace(rank, std::move(row)); }
  void add_omitted(std::size_t count) { omitted_ += count; }
  [[nodiscard]] std::size_t size() const noexcept { return rows_.size(); }

  void append_to(Lines& lines, std::size_t most_rows) const {
    if (rows_.empty()) return;
    const std::size_t shown = std::min(rows_.size(), most_rows);
    std::vector<TableRow> table{heading_};
    for (auto row = rows_.begin(); table.size() <= shown; ++row) table.push_back(row->second);
    lines.emplace_back();
    std::ranges::move(table_lines(std::move(table)), std::back_inserter(lines));
    if (const std::size_t more = omitted_ + rows_.size() - shown; more > 0)
      lines.push_back(fmt::format("and {} more", more));
  }

 private:
  TableRow heading_;
  std::multimap<double, TableRow, std::greater<>> rows_;
  std::size_t omitted_ = 0;
};

struct Sections {
  void add_worker(const Sample& worker) {
    const std::string id = short_id(worker);
    if (worker.at("held").get<bool>()) {
      const bool local = worker.at("local").get<bool>();
      return workers.add({id, fmt::format("no answer for {}: user code holds its thread{}",
                                          age_text(worker.at("held_ns").get<double>()),
                                          local ? ", or does not drive it" : "")},
                         1);
    }
    const std::size_t peer_count = worker.at("peers").size() + count_at(worker, "peers_omitted");
    workers.add(with_traffic({id, std::to_string(peer_count)}, worker));
    for (const Sample& wait : worker.at("waits")) {
      const auto age = wait.at("age_ns").get<double>();
      waits.add(
          {id, age_text(age), text_at(wait, "who"), text_at(wait, "where"), text_at(wait, "what")},
          age);
    }
    waits.add_omitted(count_at(worker, "waits_omitted"));
    peers.add_omitted(count_at(worker, "peers_omitted"));
    add_notes(id, "", worker, "pending");
    for (const Sample& peer : worker.at("peers")) add_peer(id, peer);
    add_notes(id, "", worker, "actors");
  }

  // Peers with a queue come first, and then the busiest.
  void add_peer(const std::string& id, const Sample& peer) {
    const Sample& queues = peer.at("queues");
    const Sample& rates = peer.at("rates");
    double rank = 1e12 * (queues.at("unfinished_sends").get<double>() +
                          queues.at("unclaimed_messages").get<double>());
    if (!rates.is_null())
      rank += rates.at("messages_sent").get<double>() + rates.at("messages_received").get<double>();
    peers.add(with_traffic({id, peer_label(peer), text_at(peer, "transport")}, peer), rank);
    add_notes(id, peer_label(peer) + ": ", peer, "pending");
  }

  void add_notes(const std::string& id, const std::string& prefix, const Sample& subject,
                 const std::string& list) {
    for (const Sample& line : subject.at(list)) notes.add({id, prefix + line.get<std::string>()});
    notes.add_omitted(count_at(subject, list + "_omitted"));
  }

  Section workers{{"WORKER", "PEERS", "SENT/S", "RECEIVED/S", "SENDS", "RECVS", "UNCLAIMED"}};
  Section peers{{"WORKER", "PEER", "LINK", "SENT/S", "RECEIVED/S", "SENDS", "RECVS", "UNCLAIMED"}};
  Section waits{{"WORKER", "AGE", "WHO", "WHERE", "WAITS FOR"}};
  Section notes{{"WORKER", "PENDING, AND ACTORS"}};
};

std::size_t rows_taken(const Lines& lines, const Screen& screen) {
  std::size_t rows = 0;
  for (const std::string& line : lines)
    rows += std::max<std::size_t>(1, (width_of(line) + screen.columns - 1) / screen.columns);
  return rows;
}

}  // namespace

std::string render(const Sample& sample, std::optional<Screen> screen) {
  Sections all;
  for (const Sample& worker : sample.at("workers")) all.add_worker(worker);
  all.workers.add_omitted(count_at(sample, "workers_omitted"));
  const std::string title = escaped(
      fmt::format("{}, process {} on {}{}", text_at(sample, "program"), count_at(sample, "pid"),
                  text_at(sample, "host"), all.workers.size() == 0 ? ": no workers" : ""));
  const auto lines_with = [&](std::size_t most_rows) {
    Lines lines{title};
    for (const Section* section : {&all.workers, &all.peers, &all.waits, &all.notes})
      section->append_to(lines, most_rows);
    return lines;
  };
  std::size_t most_rows = screen ? screen->rows : SIZE_MAX;
  Lines lines = lines_with(most_rows);
  while (screen && lines.size() > 1 && rows_taken(lines, *screen) >= screen->rows) {
    if (most_rows > 1) {
      lines = lines_with(--most_rows);
    } else {
      lines.pop_back();
    }
  }
  std::string text;
  for (const std::string& line : lines) text += line + '\n';
  return text;
}

}  // namespace ferry::tools::top
