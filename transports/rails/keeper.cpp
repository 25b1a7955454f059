#include "transports/rails/keeper.hpp"

#include <deque>

#include "core/diagnostics/text.hpp"
#include "core/runtime/pending.hpp"
#include "ferry/detail/spawn.hpp"

namespace ferry::detail::rails {
namespace {

using namespace std::chrono_literals;

constexpr Nanoseconds first_pause = 250ms;
constexpr Nanoseconds longest_pause = 4s;
/// For a rail that has never worked, as behind a firewall.
constexpr Nanoseconds longest_pause_unproven = 60s;
/// A rail that has been up for this long starts again with the first pause.
constexpr Nanoseconds steady_time = 10s;
constexpr Nanoseconds demand_lasts = 10s;

constexpr std::size_t most_unread_messages = 4;
constexpr unsigned index_bits = 8;

std::string_view text_of(Part body) noexcept {
  return {reinterpret_cast<const char*>(body.data()), body.size()};
}

}  // namespace

/// It can outlive its keeper, which then takes `keeper` away.
class Keeper::Attempt final : public SetupMessages {
 public:
  Attempt(Keeper& its_keeper, std::uint64_t id) noexcept
      : keeper(&its_keeper), loop_(its_keeper.setting_.loop), id_(id) {}

  static Task<Result<NewRail>> run(std::shared_ptr<Attempt> self,
                                   std::shared_ptr<Connector> connector, std::size_t rail,
                                   bool is_dialler) {
    co_return co_await connector->connect(rail, is_dialler, *self);
  }

  void send(const std::string& message) override {
    if (keeper != nullptr)
      keeper->host_.send_control(FrameKind::rail_setup, id_, std::as_bytes(std::span(message)));
  }

  Future<std::string> receive() override {
    auto* wait = new Pending<std::string>(loop_, "the peer's next step in setting up a rail");
    auto future = future_of<std::string, Error>(*wait);
    waiting_.push_back(*wait);
    pass_on();
    return future;
  }

  [[nodiscard]] bool deliver(std::string_view message) {
    unread_.emplace_back(message);
    pass_on();
    return unread_.size() <= most_unread_messages;
  }

  Keeper* keeper;

 private:
  void pass_on() {
    if (waiting_.empty() || unread_.empty()) return;
    waiting_.front()->finish(std::move(unread_.front()));
    unread_.pop_front();
  }

  Loop& loop_;
  std::uint64_t id_;
  std::deque<std::string> unread_;
  List<Pending<std::string>> waiting_;
};

Keeper::Keeper(Setting setting, MoverHost& host, Rails& rails, Function<void(Rail&)> on_up)
    : setting_(std::move(setting)),
      host_(host),
      rails_(rails),
      on_up_(std::move(on_up)),
      slots_(rails.size()),
      alarm_([this] { start_due(); }) {}

void Keeper::note_demand() noexcept {
  if (!setting_.is_dialler) return;
  last_demand_ = Clock::now();
  if (!alarm_.running()) start_due();
}

void Keeper::start_due() noexcept {
  const TimePoint now = Clock::now();
  if (now - last_demand_ > demand_lasts) return;
  TimePoint next = TimePoint::max();
  for (std::size_t rail = 1; rail < slots_.size(); ++rail) {
    Slot& slot = slots_[rail];
    if (rails_[rail]->is_up() || slot.attempt) continue;
    if (now < slot.next_try) {
      next = std::min(next, slot.next_try);
      continue;
    }
    ++slot.number;
    start(rail);
  }
  if (next != TimePoint::max()) setting_.loop.start(alarm_, next);
}

void Keeper::start(std::size_t rail) {
  Slot& slot = slots_[rail];
  slot.peer_knows = false;
  slot.attempt = std::make_shared<Attempt>(*this, slot.number << index_bits | rail);
  const auto conclude = [attempt = slot.attempt, rail](Result<NewRail> made) {
    if (attempt->keeper != nullptr) attempt->keeper->on_outcome(rail, std::move(made));
  };
  slot.outcome = spawn(setting_.loop, &Attempt::run, slot.attempt, setting_.connector, rail,
                       setting_.is_dialler)
                     .named("the setup of a rail")
                     .timeout(setting_.connect_timeout)
                     .then(conclude);
}

void Keeper::on_outcome(std::size_t rail, Result<NewRail> made) {
  Slot& slot = slots_[rail];
  std::exchange(slot.attempt, nullptr)->keeper = nullptr;
  if (!made) {
    return rails_[rail]->fail(
        made.error().code() == Errc::timed_out
            ? Error(Errc::timed_out, "it did not connect within connect_timeout")
            : made.error());
  }
  slot.up_since = Clock::now();
  slot.has_worked = true;
  rails_[rail]->bring_up(std::move(*made));
  if (rails_[rail]->is_up()) on_up_(*rails_[rail]);
}

void Keeper::give_up(Slot& slot) noexcept {
  if (!slot.attempt) return;
  std::exchange(slot.attempt, nullptr)->keeper = nullptr;
  slot.outcome.cancel();
}

void Keeper::on_rail_down(const Rail& rail, const Error& cause) noexcept {
  Slot& slot = slots_[rail.index];
  give_up(slot);
  if (!std::exchange(slot.peer_knows, true)) {
    const std::string reason = cause.message().substr(0, 500);
    host_.send_control(FrameKind::rail_down, slot.number << index_bits | rail.index,
                       std::as_bytes(std::span(reason)));
  }
  const TimePoint now = Clock::now();
  if (now - std::exchange(slot.up_since, std::nullopt).value_or(now) > steady_time) slot.pause = {};
  slot.pause = std::clamp(2 * slot.pause, first_pause,
                          slot.has_worked ? longest_pause : longest_pause_unproven);
  slot.next_try = now + slot.pause;
  if (setting_.is_dialler && (!alarm_.running() || slot.next_try < alarm_.when()))
    setting_.loop.start(alarm_, slot.next_try);
}

bool Keeper::on_setup(std::uint64_t id, Part body) {
  const std::size_t rail = id % (1U << index_bits);
  if (rail == 0 || rail >= slots_.size()) return false;
  Slot& slot = slots_[rail];
  if (id >> index_bits > slot.number) {
    // The dialler ends one attempt with a `rail_down` before it starts the next.
    if (setting_.is_dialler || slot.attempt || rails_[rail]->is_up()) return false;
    slot.number = id >> index_bits;
    start(rail);
  }
  return id >> index_bits < slot.number || !slot.attempt || slot.attempt->deliver(text_of(body));
}

bool Keeper::on_down(std::uint64_t id, Part body) {
  const std::size_t rail = id % (1U << index_bits);
  if (rail == 0 || rail >= slots_.size()) return false;
  Slot& slot = slots_[rail];
  // The dialler's side can fail before its first message.
  const bool is_unheard_of = id >> index_bits > slot.number;
  if (!is_unheard_of && (id >> index_bits < slot.number || slot.peer_knows)) return true;
  slot.peer_knows = true;
  rails_[rail]->fail(
      {Errc::peer_lost, "the peer says: " + printable(text_of(body).substr(0, 500))});
  return true;
}

void Keeper::stop() noexcept {
  alarm_.stop();
  setting_.is_dialler = false;
  for (Slot& slot : slots_) give_up(slot);
}

}  // namespace ferry::detail::rails
