#include <fmt/core.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "ferry/cluster.hpp"
#include "tools/ferry/commands.hpp"
#include "tools/ferry/dial.hpp"
#include "tools/ferry/table.hpp"

namespace ferry::tools {
namespace {

void print_table(std::vector<TableRow> rows) {
  for (const std::string& line : table_lines(std::move(rows))) std::cout << line << '\n';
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
  FERRY_TRY(const Context context, Context::create(config_to_dial()));
  FERRY_TRY(const Worker worker, context.local_worker());
  FERRY_TRY(const ClusterInfo cluster, describe_cluster(worker, options).wait());
  arguments.json ? print_nodes_json(cluster) : print_nodes_text(cluster);
  return {};
}

}  // namespace ferry::tools
