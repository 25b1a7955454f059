#include "tools/soak/audit.hpp"

#include <fmt/format.h>

#include <iostream>

namespace ferry::soak {
namespace {

struct Totals {
  std::uint64_t sent = 0;
  std::array<std::uint64_t, flow_count> delivered{};
  std::uint64_t failed = 0;
  std::uint64_t with_the_dead = 0;
  std::uint64_t lost = 0;
};

void add_entry(Totals& totals, const Entry& entry, std::uint32_t index, bool died_unread) {
  for (std::size_t flow = 0; flow < flow_count; ++flow) {
    const Account& account = entry.accounts.at(flow);
    for (std::uint32_t number = 0; number < account.sent; ++number, ++totals.sent) {
      if (account.delivered.has(number)) {
        ++totals.delivered.at(flow);
      } else if (number >= account.confirmed) {
        ++(entry.told_of_failure ? totals.failed : totals.with_the_dead);
      } else if (died_unread) {
        ++totals.with_the_dead;
      } else if (++totals.lost <= 100) {
        std::cerr << fmt::format("lost on connection {}: {}, message {} of {}, to life {}\n", index,
                                 flow_names.at(flow), number, account.sent.load(),
                                 entry.receiver.load());
      }
    }
  }
}

void print_row(std::string_view name, std::uint64_t count) {
  std::cout << fmt::format("{:<28}{:>12}\n", name, count);
}

bool audit_cluster(const ClusterBooks& books) {
  bool all_is_well = true;
  for (std::size_t work = 0; work < cluster_work_names.size(); ++work) {
    print_row(fmt::format("cluster: {}", cluster_work_names.at(work)), books.work.at(work));
    all_is_well = all_is_well && books.work.at(work) > 0;
  }
  for (std::size_t fault = 0; fault < cluster_fault_names.size(); ++fault) {
    print_row(cluster_fault_names.at(fault), books.faults.at(fault));
    all_is_well = all_is_well && books.faults.at(fault) == 0;
  }
  return all_is_well;
}

}  // namespace

bool audit(const Ledger& ledger, const Incidents& incidents) {
  Totals totals;
  for (std::uint32_t index = 0; index < ledger.used; ++index) {
    const Entry& entry = ledger.entries.at(index);
    add_entry(totals, entry, index,
              !entry.drained && incidents.killed_lives.contains(entry.receiver));
  }
  print_row("connections dialled", ledger.used);
  print_row("kills", incidents.killed_lives.size());
  print_row("freezes", incidents.freezes);
  print_row("sockets lost", incidents.sockets_lost);
  print_row("directory restarts", incidents.directory_restarts);
  print_row("budgets checked", ledger.budget_checks);
  print_row("sent", totals.sent);
  bool all_is_well = totals.lost + incidents.crashes == 0;
  for (std::size_t flow = 0; flow < flow_count; ++flow) {
    print_row(fmt::format("delivered: {}", flow_names.at(flow)), totals.delivered.at(flow));
    all_is_well = all_is_well && totals.delivered.at(flow) > 0;
  }
  print_row("reported failed", totals.failed);
  print_row("died with a killed process", totals.with_the_dead);
  print_row("lost", totals.lost);
  for (std::size_t fault = 0; fault < fault_names.size(); ++fault) {
    print_row(fault_names.at(fault), ledger.faults.at(fault));
    all_is_well = all_is_well && ledger.faults.at(fault) == 0;
  }
  print_row("crashes", incidents.crashes);
  return audit_cluster(ledger.cluster) && all_is_well;
}

}  // namespace ferry::soak
