#include "tests/support/topology.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "tests/commands/programs.hpp"

namespace ferry::testing {
namespace {

/// Well formed, but hwloc refuses it, and left to itself says so on standard error.
std::string xml_without_memory() { return xml::machine(1, 1, xml::part("PU", 0, 1, 1)); }

Outcome info_for(const std::string& path) {
  return run(program("ferry", {"info", "--topology", path}));
}

}  // namespace

TEST_CASE("info shows the topology before the config with or without hwloc") {
  const Outcome outcome = run(program("ferry", {"info"}));
  CHECK(outcome.status == 0);
  CHECK(outcome.output.find("\nTopology") < outcome.output.find("\nConfig"));
  check_mentions(outcome.output, Topology::discover() ? "  Cores " : "built without hwloc");
}

TEST_CASE("info lists the nearest devices of each GPU and each group of cores") {
  if (skipped_without_hwloc()) return;
  const TextFile server(gpu_server_xml());
  const Outcome text = info_for(server.path());
  CHECK(text.status == 0);
  check_mentions(text.output,
                 "  GPU 1 at 0000:43:00.0: A100\n    same_switch       mlx5_1 (RDMA), ib1\n");
  check_mentions(text.output, "  Cores 1,5\n    same_numa_node    eth1\n");

  const auto topology = nlohmann::json::parse(
      output_of(program("ferry", {"info", "--json", "--topology", server.path()})))["topology"];
  CHECK(topology["available"] == true);
  CHECK(topology["gpus"].size() == 4);
  CHECK(topology["gpus"][2]["pci_address"] == "0000:8b:00.0");
  CHECK(topology["gpus"][2]["nearest"][0] == nlohmann::json{{"name", "mlx5_3"},
                                                            {"kind", "rdma"},
                                                            {"pci_address", "0000:8c:00.0"},
                                                            {"distance", "same_switch"}});
  CHECK(topology["core_groups"].size() == 4);
  CHECK(topology["core_groups"][3]["cores"] == nlohmann::json{3, 7});
}

TEST_CASE("info exits with 2 and one line for a bad topology file") {
  if (skipped_without_hwloc()) return;
  const TextFile empty("");
  const TextFile prose("two sockets and four GPUs\n");
  const TextFile page("<!DOCTYPE html><html></html>");
  const TextFile incomplete(
      xml::machine(1, 1,
                   xml::part("NUMANode", 0, 1, 1) +
                       xml::object("PU", R"(os_index="0" cpuset="0x1" nodeset="0x1")")));
  const TextFile cut(gpu_server_xml().substr(0, 2000));
  const TextFile refused(xml_without_memory());
  const std::vector<std::pair<std::string, std::string>> cases{
      {empty.path() + ".missing", "No such file"},
      {std::filesystem::temp_directory_path(), "Is a directory"},
      {"/dev/zero", "larger than"},
      {empty.path(), "not an XML topology"},
      {prose.path(), "not an XML topology"},
      {page.path(), "not an XML topology"},
      {incomplete.path(), "not an XML topology"},
      {cut.path(), "not an XML topology"},
      {refused.path(), "not an XML topology"},
  };
  for (const auto& [path, why] : cases) {
    const Outcome outcome = info_for(path);
    CHECK(outcome.status == 2);
    check_mentions(outcome.output, path);
    check_mentions(outcome.output, why);
    CHECK(std::ranges::count(outcome.output, '\n') == 1);
  }
}

TEST_CASE("info succeeds and says why if discovery fails") {
  if (skipped_without_hwloc()) return;
  const TextFile refused(xml_without_memory());
  const std::vector<std::string> environment{"HWLOC_XMLFILE=" + refused.path()};
  const Outcome text = run(program("ferry", {"info"}), environment);
  CHECK(text.status == 0);
  CHECK(text.output.starts_with("Ferry "));
  check_mentions(text.output, "unavailable: hwloc could not");

  const auto info =
      nlohmann::json::parse(output_of(program("ferry", {"info", "--json"}), environment));
  CHECK(info["topology"]["available"] == false);
  check_mentions(info["topology"]["reason"].get<std::string>(), "hwloc");
}

}  // namespace ferry::testing
