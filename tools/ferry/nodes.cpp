#include <fmt/core.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "ferry/cluster.hpp"
#include "tools/ferry/commands.hpp"

namespace ferry::tools {
namespace {

using TableRow = std::vector<std::string>;

/// With control characters as \xNN, so that no name can start a line or command a terminal.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    result += code < 0x20 || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  return result;
}

void print_table(std::vector<TableRow> rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (TableRow& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      row[column] = row[column].empty() ? "-" : escaped(row[column]);
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  for (const TableRow& row : rows) {
    for (std::size_t column = 0; column + 1 < row.size(); ++column)
      std::cout << fmt::format("{:<{}}  ", row[column], widths[column]);
    std::cout << row.back() << '\n';
  }
}

void print_nodes_text(const ClusterInfo& cluster) {
  std::vector<TableRow> members{{"MEMBER", "LABELS"}};
  for (const MemberInfo& member : cluster.members) {
    std::string labels;
    for (const auto& [key, value] : member.labels)
      labels += fmt::format("{}{}={}", labels.empty() ? "" : ",", key, value);
    members.push_back({member.name, labels});
  }
  print_table(std::move(members));
  std::vector<TableRow> names{{"NAME", "MEMBER", "FENCING NUMBER"}};
  for (const NameInfo& name : cluster.names)
    names.push_back(
        {name.name, name.member, name.singleton ? std::to_string(name.fencing_number) : ""});
  std::cout << '\n';
  print_table(std::move(names));
}

void print_nodes_json(const ClusterInfo& cluster) {
  nlohmann::ordered_json result{{"members", nlohmann::ordered_json::array()},
                                {"names", nlohmann::ordered_json::array()}};
  for (const MemberInfo& member : cluster.members)
    result["members"].push_back(
        {{"name", member.name}, {"labels", member.labels}, {"node", to_string(member.node)}});
  for (const NameInfo& name : cluster.names)
    result["names"].push_back({{"name", name.name},
                               {"member", name.member},
                               {"singleton", name.singleton},
                               {"fencing_number", name.fencing_number}});
  std::cout << result.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
}

}  // namespace

Result<void> show_nodes(const NodesArguments& arguments) {
  ClusterOptions options;
  options.directory = arguments.address;
  if (arguments.prefix) options.etcd.prefix = *arguments.prefix;
  FERRY_TRY(const Context context, Context::create());
  FERRY_TRY(const Worker worker, context.local_worker());
  FERRY_TRY(const ClusterInfo cluster, describe_cluster(worker, options).wait());
  arguments.json ? print_nodes_json(cluster) : print_nodes_text(cluster);
  return {};
}

}  // namespace ferry::tools
