#include "tools/soak/consumers.hpp"

#include <fmt/format.h>

#include <ferry/actor.hpp>
#include <thread>

#include "tools/soak/collectives.hpp"
#include "tools/soak/stamp.hpp"

namespace ferry::soak {
namespace {

using namespace std::chrono_literals;

constexpr std::array actor_flows{Flow::pinned_actor, Flow::scheduled_actor, Flow::actor_requests};

/// It skips its messages until it is sent `true`, and exits at `false`.
caf::behavior booking_actor(caf::event_based_actor* self, Ledger* ledger, std::uint32_t index,
                            Flow flow) {
  const bool slow = flow == Flow::scheduled_actor && ledger->entries.at(index).slow == flow;
  const caf::behavior running{[=](const Bytes& message) {
                                book(*ledger, index, flow, message.bytes());
                                if (slow) std::this_thread::sleep_for(1ms);
                                if (flow == Flow::actor_requests)
                                  self->make_response_promise().deliver(message);
                              },
                              [self](bool /*go_on*/) { self->quit(); }};
  self->set_default_handler(caf::skip);
  return {[self, running](bool /*go_on*/) { self->become(running); }};
}

Task<Result<Buffer>> read_from_stream(Stream stream) {
  FERRY_CO_TRY(Buffer head, Buffer::allocate(sizeof(Stamp)));
  FERRY_CO_TRY(head, co_await stream.read_exact(std::move(head)));
  const std::uint64_t words = stamp_of(head.bytes()).value_or(Stamp{}).words;
  if (words == 0 || words > 1 << 20) co_return head;
  FERRY_CO_TRY(Buffer body, Buffer::allocate(8 * words));
  FERRY_CO_TRY(body, co_await stream.read_exact(std::move(body)));
  co_return Buffer::adopt(std::string(head.text()) + std::string(body.text()));
}

}  // namespace

/// The receiving side of one connection.
class Consumers {
 public:
  Consumers(const Connection& connection, std::uint64_t budget)
      : connection_(connection),
        entry_(connection.entry),
        peer_(connection.peer),
        worker_(connection.worker),
        budget_(budget) {}

  Task<Result<void>> run(const Context& context, std::uint32_t life) {
    FERRY_CO_TRY(const Region region, make_region());
    FERRY_CO_TRY(entry_.key, co_await region.grant(Rights::read_write, key_ranges()));
    std::vector<Future<void>> tasks;
    for (const Flow flow : actor_flows) {
      FERRY_CO_TRY(caf::actor actor, start_actor(context, flow));
      tasks.push_back(worker_.spawn(look_after(std::move(actor), flow)));
    }
    for (const Flow flow : {Flow::first_channel, Flow::second_channel, Flow::third_channel,
                            Flow::active_messages, Flow::stream})
      tasks.push_back(worker_.spawn(receive_all(flow)));
    tasks.push_back(worker_.spawn(meet()));
    entry_.receiver = life;
    for (Future<void>& task : tasks) static_cast<void>(co_await std::move(task));
    book_atomics(region);
    co_return {};
  }

 private:
  [[nodiscard]] Result<Region> make_region() const {
    if (connection_.index % 2 == 0) return worker_.allocate_region(region_size);
    return worker_.expose(Buffer::adopt(std::string(region_size, '\0')));
  }

  /// Every third key has the room for a message as a list of ranges, in reverse.
  [[nodiscard]] std::vector<ByteRange> key_ranges() const {
    if (connection_.index % 3 != 0) return {{0, region_size}};
    std::vector<ByteRange> ranges{{0, region_data_offset}};
    for (std::size_t end = region_size, size = 1; end > region_data_offset; size *= 3) {
      size = std::min(size, end - region_data_offset);
      end -= size;
      ranges.push_back({end, size});
    }
    return ranges;
  }

  [[nodiscard]] Result<caf::actor> start_actor(const Context& context, Flow flow) const {
    const std::uint32_t index = connection_.index;
    const bool pinned = flow == Flow::actor_requests ? index % 2 == 0 : flow == Flow::pinned_actor;
    Ledger* const ledger = &connection_.ledger;
    FERRY_TRY(caf::actor actor,
              pinned ? spawn(worker_, booking_actor, ledger, index, flow)
                     : Result<caf::actor>(spawn(context, booking_actor, ledger, index, flow)));
    FERRY_TRY(publish(context, actor_name(index, flow), actor));
    return actor;
  }

  /// For the stopped flow, waits until the sender says to begin or has gone.
  Task<void> await_start(Flow flow) {
    if (entry_.stopped != flow) co_return;
    while (!entry_.resumed && peer_.is_open()) static_cast<void>(co_await worker_.sleep(2ms));
    const auto info = co_await peer_.describe();
    if (info && entry_.resumed) check_budget(info->counters.bytes_received);
  }

  /// Every other flow has been consumed, so the rest of what has arrived is what Ferry holds.
  void check_budget(std::uint64_t received) const {
    // For each lane's guaranteed credit, and for what frames actor messages.
    const std::uint64_t allowed = budget_ + budget_ / 4 + (std::uint64_t{1} << 20);
    const std::uint64_t held = received - std::min<std::uint64_t>(received, entry_.bytes_consumed);
    ++connection_.ledger.budget_checks;
    if (held > allowed) {
      connection_.ledger.report(
          Fault::over_budget, connection_.index,
          fmt::format("{} bytes of {} against a budget of {}", held,
                      flow_names.at(static_cast<std::size_t>(entry_.stopped.load())), budget_));
    }
  }

  Task<Result<Buffer>> receive(Flow flow) {
    if (flow == Flow::stream) co_return co_await read_from_stream(peer_.stream());
    if (flow == Flow::active_messages) {
      FERRY_CO_TRY(ActiveMessage active, co_await peer_.am_recv(message_id));
      co_return std::move(active.data);
    }
    FERRY_CO_TRY(Message tagged, co_await peer_.recv(tag_of(flow)));
    co_return std::move(tagged.data);
  }

  Task<void> receive_all(Flow flow) {
    co_await await_start(flow);
    while (const auto message = co_await receive(flow)) {
      book(connection_.ledger, connection_.index, flow, message->bytes());
      if (entry_.slow == flow) static_cast<void>(co_await worker_.sleep(1ms));
    }
  }

  Task<void> look_after(caf::actor actor, Flow flow) {
    co_await await_start(flow);
    caf::anon_send(actor, true);
    static_cast<void>(co_await peer_.recv("never"));
    // This fails only once the actors have been given all that had arrived.
    static_cast<void>(co_await lookup(peer_, "nobody"));
    static_cast<void>(co_await request(worker_, actor, false));
  }

  /// The sender checks that this side had come to a collective when that lets it go.
  Task<void> meet() {
    Account& account = entry_.of(Flow::collectives);
    while (connection_.group && account.next < account.planned) {
      const std::uint32_t number = account.next++;
      account.delivered.set(number);
      const auto met = co_await run_collective(connection_, *connection_.group, number);
      if (!met) break;
    }
  }

  void book_atomics(const Region& region) const {
    for (std::size_t number = 0; number < most_messages; ++number) {
      const std::uint64_t count = region.load<std::uint64_t>(8 * number).expect("read a counter");
      if (count > 0) entry_.of(Flow::memory).delivered.set(number);
      if (count > 1) connection_.ledger.report(Fault::duplicated, connection_.index, "an atomic");
    }
  }

  const Connection& connection_;
  Entry& entry_;
  const Endpoint& peer_;
  const Worker& worker_;
  std::uint64_t budget_;
};

Task<Result<void>> consume(const Context& context, const Connection& connection, std::uint32_t life,
                           std::uint64_t budget) {
  Consumers consumers(connection, budget);
  co_return co_await consumers.run(context, life);
}

Task<Result<Buffer>> answer_call(Ledger& ledger, ActiveMessage call) {
  const std::uint32_t entry = stamp_of(call.data.bytes()).value_or(Stamp{}).entry;
  book(ledger, entry, Flow::calls, call.data.bytes());
  FERRY_CO_TRY(co_await call.sender.call(callback_id, Bytes()));
  co_return std::move(call.data);
}

}  // namespace ferry::soak
