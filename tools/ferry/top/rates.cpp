#include <algorithm>

#include "tools/ferry/top/sample.hpp"

namespace ferry::tools::top {
namespace {

const Sample* with_id(const Sample& list, const Sample& id) {
  const auto found = std::find_if(list.begin(), list.end(),
                                  [&id](const Sample& each) { return each.at("id") == id; });
  return found != list.end() ? &*found : nullptr;
}

/// `earlier` is null for something that did not exist then.
Sample rates_of(const Sample& now, const Sample* earlier, double seconds) {
  Sample rates = Sample::object();
  for (const char* name : {"messages_sent", "bytes_sent", "messages_received", "bytes_received"}) {
    const auto count = now.at("counters").at(name).get<std::uint64_t>();
    const auto before =
        earlier != nullptr ? earlier->at("counters").at(name).get<std::uint64_t>() : 0;
    rates[name] = static_cast<double>(count - std::min(before, count)) / seconds;
  }
  return rates;
}

void add_worker_rates(Sample& worker, const Sample* earlier) {
  worker["rates"] = nullptr;
  for (Sample& peer : worker.at("peers")) peer["rates"] = nullptr;
  if (earlier == nullptr || earlier->at("held").get<bool>()) return;
  const double seconds =
      (worker.at("time_ns").get<double>() - earlier->at("time_ns").get<double>()) / 1e9;
  if (seconds <= 0) return;
  worker["rates"] = rates_of(worker, earlier, seconds);
  for (Sample& peer : worker.at("peers")) {
    const Sample* before = with_id(earlier->at("peers"), peer.at("id"));
    if (before != nullptr || earlier->at("peers_omitted") == 0)
      peer["rates"] = rates_of(peer, before, seconds);
  }
}

}  // namespace

void add_rates(Sample& sample, const Sample& earlier) {
  for (Sample& worker : sample.at("workers")) {
    if (!worker.at("held").get<bool>())
      add_worker_rates(worker, with_id(earlier.at("workers"), worker.at("id")));
  }
}

}  // namespace ferry::tools::top
