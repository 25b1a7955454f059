// What a route and its parts show in dumps.

#include <algorithm>

#include "actors/caf/actor_names.hpp"
#include "core/diagnostics/text.hpp"
#include "services/remote/requester.hpp"
#include "services/remote/route/route.hpp"

namespace ferry::detail {
namespace {

/// The messages in one kind of queue, for each actor that has some.
class ActorQueues {
 public:
  void add(const caf::actor_control_block& actor, std::uint64_t messages, std::uint64_t cost) {
    const std::uint64_t bytes = cost - std::min(cost, messages * actor_message_overhead);
    if (messages > 0) queues_.push_back({&actor, messages, bytes});
  }

  /// Only the largest few are named.
  void note(Snapshot& snapshot, std::string_view state) {
    constexpr std::size_t most_named = 8;
    std::ranges::sort(queues_, std::greater(), &Queue::bytes);
    const auto note_queue = [&](std::string_view actors, const Queue& queue) {
      snapshot.note(fmt::format("message for {}, {} bytes in all", actors, queue.bytes), state,
                    queue.messages);
    };
    Queue rest;
    for (std::size_t index = 0; index < queues_.size(); ++index) {
      const Queue& queue = queues_[index];
      if (index < most_named) {
        note_queue(actor_text(*queue.actor), queue);
      } else {
        rest.messages += queue.messages;
        rest.bytes += queue.bytes;
      }
    }
    note_queue("other actors", rest);
  }

 private:
  struct Queue {
    const caf::actor_control_block* actor = nullptr;
    std::uint64_t messages = 0;
    std::uint64_t bytes = 0;
  };

  std::vector<Queue> queues_;
};

}  // namespace

void Route::add_to_snapshot(Snapshot& snapshot) const {
  outbox.add_to_snapshot(snapshot);
  deliveries.add_to_snapshot(snapshot);
  name_client.add_to_snapshot(snapshot);
}

std::string Route::peer_text() const {
  const auto endpoint = loop->is_current() ? any_thread_endpoint_.lock() : nullptr;
  return endpoint ? endpoint->peer_text() : peer_name;
}

void Outbox::add_to_snapshot(Snapshot& snapshot) const {
  ActorQueues queues;
  route_.imports.for_each([&queues](const Import& to) {
    std::uint64_t cost = 0;
    for (const OutgoingMessage& outgoing : to.waiting) cost += outgoing.cost;
    queues.add(*to.proxy.ctrl(), to.waiting.size(), cost);
  });
  queues.note(snapshot, "waits here, because that actor has not handled earlier ones");
}

void Deliveries::add_to_snapshot(Snapshot& snapshot) const {
  ActorQueues in_mailboxes;
  ActorQueues held_back;
  for (const auto& [key, target] : targets_) {
    std::uint64_t messages = 0;
    std::uint64_t cost = 0;
    for (const Batch& batch : target.batches) {
      if (!batch.last || is_last_copy(batch.last)) continue;
      messages += batch.messages;
      cost += batch.cost;
    }
    in_mailboxes.add(*target.actor, messages, cost);
    messages = cost = 0;
    for (const auto& [sender, queue] : target.held) {
      messages += queue.size();
      for (const Held& each : queue) cost += each.delivery.cost;
    }
    held_back.add(*target.actor, messages, cost);
  }
  in_mailboxes.note(snapshot, "is in its mailbox, or being handled");
  held_back.note(snapshot, "waits for room in its mailbox, or for answers to leave");
}

void NameClient::add_to_snapshot(Snapshot& snapshot) const {
  constexpr std::size_t most_named = 8;
  std::size_t count = 0;
  for (const auto& [serial, watched] : watches_) {
    snapshot.note("watch of " + (++count <= most_named ? in_quotes(watched.name) : "other names") +
                      " by the peer",
                  watched.known.id == 0
                      ? "waits for an actor to be published under that name"
                      : "waits for another actor to be published under that name");
  }
}

// A `ferry::request` is listed by itself, with its line.
void OpenRequests::add_waits(std::vector<WaitInfo>& waits) const {
  const TimePoint now = Clock::now();
  for (const auto& [key, entry] : requesters_) {
    if (entry.open.empty() || has_exited(entry.actor) || is_requester_of_a_worker(entry.actor))
      continue;
    const Import* to = route_.imports.find(entry.last_receiver);
    const std::string receiver =
        fmt::format("{} at {}",
                    to != nullptr ? actor_text(*to->proxy.ctrl())
                                  : fmt::format("actor {}", entry.last_receiver.id),
                    route_.peer_text());
    const std::size_t count = entry.open.size();
    const std::string what =
        count > 1 ? fmt::format("the answers to {} requests, the last to {}", count, receiver)
        : entry.open.contains(entry.last_number)
            ? "the answer to a request to " + receiver
            : "the answer to a request by way of " + route_.peer_text();
    waits.push_back({actor_text(*entry.actor), what, {}, now - entry.unanswered_since});
  }
}

}  // namespace ferry::detail
