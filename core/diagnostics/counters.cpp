#include <fmt/format.h>

#include <array>

#include "ferry/description.hpp"

namespace ferry {
namespace {

struct Metric {
  std::string_view name;
  std::uint64_t Counters::* field;
  std::string_view help;
};

constexpr std::array metrics{
    Metric{"messages_sent_total", &Counters::messages_sent, "Messages written or announced"},
    Metric{"sent_bytes_total", &Counters::bytes_sent, "The payloads of those"},
    Metric{"messages_received_total", &Counters::messages_received, "Messages that arrived whole"},
    Metric{"received_bytes_total", &Counters::bytes_received, "The payloads of those"},
    Metric{"buffers_taken_over_total", &Counters::buffers_taken_over, "Buffers from a peer's pool"},
    Metric{"unfinished_sends", &Counters::unfinished_sends, "Sends that have not ended"},
    Metric{"posted_receives", &Counters::posted_receives, "Receives that have matched nothing"},
    Metric{"unclaimed_messages", &Counters::unclaimed_messages, "Messages that nothing has taken"},
    Metric{"unclaimed_bytes", &Counters::unclaimed_bytes, "Their share of the receive budget"},
};

/// Escapes a label's value. Prometheus accepts only UTF-8, and an address may hold any bytes.
std::string label_value(std::string_view text) {
  std::string value;
  for (const char character : text) {
    const auto byte = static_cast<unsigned char>(character);
    if (character == '"' || character == '\\') value += '\\';
    value += byte < ' ' || byte > '~' ? fmt::format("%{:02X}", byte) : std::string(1, character);
  }
  return value;
}

class Exposition {
 public:
  explicit Exposition(std::span<const WorkerInfo> workers) noexcept : workers_(workers) {}

  template <class Read>
  void of_workers(std::string_view name, std::string_view help, Read read) {
    begin("worker", name, help);
    for (const WorkerInfo& worker : workers_)
      text += fmt::format("ferry_worker_{}{{worker=\"{:x}\"}} {}\n", name, worker.id, read(worker));
  }

  template <class Read>
  void of_both(std::string_view name, std::string_view help, Read read) {
    of_workers(name, help, [&read](const WorkerInfo& worker) { return read(worker.counters); });
    begin("endpoint", name, help);
    for (const WorkerInfo& worker : workers_) {
      for (const EndpointInfo& endpoint : worker.endpoints) {
        text += fmt::format(
            "ferry_endpoint_{}{{worker=\"{:x}\",endpoint=\"{:x}\",peer=\"{}\",transport=\"{}\"}} "
            "{}\n",
            name, worker.id, endpoint.id, label_value(endpoint.peer_address),
            label_value(endpoint.transport), read(endpoint.counters));
      }
    }
  }

  std::string text;

 private:
  void begin(std::string_view owner, std::string_view name, std::string_view help) {
    text += fmt::format("# HELP ferry_{0}_{1} {2}\n# TYPE ferry_{0}_{1} {3}\n", owner, name, help,
                        name.ends_with("_total") ? "counter" : "gauge");
  }

  std::span<const WorkerInfo> workers_;
};

}  // namespace

Counters& Counters::operator+=(const Counters& other) noexcept {
  for (const Metric& metric : metrics) this->*metric.field += other.*metric.field;
  stalled_on_credit += other.stalled_on_credit;
  return *this;
}

std::string to_prometheus(std::span<const WorkerInfo> workers) {
  Exposition page(workers);
  for (const Metric& metric : metrics) {
    page.of_both(metric.name, metric.help,
                 [&metric](const Counters& counters) { return counters.*metric.field; });
  }
  page.of_both("credit_stall_seconds_total", "Time in which sends waited for credit",
               [](const Counters& counters) {
                 return std::chrono::duration<double>(counters.stalled_on_credit).count();
               });
  page.of_workers("restarts_total", "Restarts of listeners and transports",
                  [](const WorkerInfo& worker) { return worker.restarts; });
  page.of_workers("endpoints", "Open endpoints",
                  [](const WorkerInfo& worker) { return worker.endpoints.size(); });
  page.of_workers("pool_in_use_bytes", "Pool buffers in this process",
                  [](const WorkerInfo& worker) { return worker.pool.in_use; });
  page.of_workers("pool_handed_over_bytes", "Pool buffers that peers hold",
                  [](const WorkerInfo& worker) { return worker.pool.handed_over; });
  return std::move(page.text);
}

}  // namespace ferry
