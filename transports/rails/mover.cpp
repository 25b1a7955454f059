#include "transports/rails/mover.hpp"

#include "transports/rails/striper.hpp"
#include "transports/rails/targets.hpp"

namespace ferry::detail::rails {
namespace {

class RailMover final : public Mover, Rail::Owner {
 public:
  RailMover(Link& link, Keeper::Setting setting)
      : Mover({"rails", 25, Carries::any_memory}),
        link_(link),
        setting_(std::move(setting)),
        connector_(*setting_.connector),
        tick_([this] { host().request_turn(); }) {}

  std::unique_ptr<MemoryExport> export_target(std::uint64_t message, const Slice& target,
                                              TargetDescriptor& descriptor) noexcept override {
    if (!wants_fetch(target.bytes.size())) return nullptr;
    host().request_turn();
    return agreed_->targets.add(message, target, descriptor);
  }

  [[nodiscard]] bool wants_fetch(std::uint64_t size) const noexcept override {
    return is_active() && size >= connector_.traits.smallest_payload;
  }

  [[nodiscard]] bool can_write(std::uint64_t /*message*/,
                               const TargetDescriptor& target) const noexcept override {
    return is_active() && target.rails != 0;
  }

  std::unique_ptr<PieceSend> send_piece(PieceOrder& order) noexcept override {
    if (!can_write(order.message, order.target) ||
        order.memory.bytes.size() < TargetDescriptor::smallest_spread)
      return nullptr;
    return agreed_->striper.add(order);
  }

  void advance() noexcept override {
    if (!std::exchange(has_offered_, true)) {
      const std::string offer = connector_.offer();
      host().send_control(FrameKind::rail_offer, 0, std::as_bytes(std::span(offer)));
    }
    if (!is_active()) return;
    for (const auto& rail : rails_) {
      if (!rail->is_up()) rail->take_link();
    }
    agreed_->targets.advance();
    if (agreed_->striper.is_idle() && !agreed_->targets.has_any()) return;
    agreed_->keeper.note_demand();
    const TimePoint now = Clock::now();
    agreed_->striper.advance(now);
    if (!tick_.running()) setting_.loop.start(tick_, now + Striper::tick);
  }

  Heard on_frame(const FrameHead& head, Part body) noexcept override {
    const auto kind = static_cast<FrameKind>(head.kind);
    if (kind < FrameKind::rail_offer || kind > FrameKind::stripe_ack) return Heard::not_mine;
    const bool is_valid =
        kind == FrameKind::rail_offer ? on_offer(body) : is_active() && on_link_frame(head, body);
    return is_valid ? Heard::accepted : Heard::malformed;
  }

  std::byte* landing_place(const FrameHead& head) noexcept override {
    return is_active() ? landing_place(*rails_.front(), head) : nullptr;
  }

  void disconnect() noexcept override {
    is_connected_ = false;
    tick_.stop();
    if (agreed_) agreed_->keeper.stop();
    for (const auto& rail : rails_) rail->close();
  }

  // A rail's link may be up the stack.
  void end() noexcept override {
    for (const auto& rail : rails_) setting_.loop.defer([last = rail->take_link()] {});
  }

  void describe(EndpointInfo& info) const override {
    if (!agreed_) return info.passed_over.push_back({std::string(traits.name), why_not_});
    info.mover += ", and stripes over its rails";
    for (const auto& rail : rails_) {
      info.rails.push_back(rail->info);
      info.rails.back().bytes_per_second = static_cast<std::uint64_t>(agreed_->striper.rate(*rail));
    }
  }

 private:
  /// What exists once both sides have offered rails.
  struct Agreed {
    explicit Agreed(RailMover& mover)
        : striper(mover.host(), mover.rails_, mover.connector_),
          targets(mover.host(), mover.rails_, mover.connector_),
          keeper(mover.setting_, mover.host(), mover.rails_, [this, &mover](Rail& rail) {
            if (mover.rails_.front()->info.encrypted && !rail.info.encrypted)
              return rail.fail({Errc::unauthorized, "it is not encrypted, and its connection is"});
            targets.on_rail_up(rail);
            mover.host().request_turn();
          }) {}

    Striper striper;
    Targets targets;
    Keeper keeper;
  };

  [[nodiscard]] bool is_active() const noexcept { return agreed_ && is_connected_; }

  bool on_offer(Part body) {
    if (std::exchange(has_heard_offer_, true)) return false;
    const auto count = connector_.agree({reinterpret_cast<const char*>(body.data()), body.size()},
                                        setting_.is_dialler);
    if (!count) {
      why_not_ = count.error().message();
      return true;
    }
    Rail::Owner& owner = *this;
    for (std::size_t index = 0; index < *count; ++index) {
      RailInfo info{std::string(connector_.traits.transport), connector_.path(index)};
      rails_.push_back(index == 0 ? std::make_unique<Rail>(owner, host(), link_, std::move(info))
                                  : std::make_unique<Rail>(owner, host(), index, std::move(info)));
    }
    agreed_ = std::make_unique<Agreed>(*this);
    return true;
  }

  bool on_link_frame(const FrameHead& head, Part body) {
    std::uint8_t is_answer = 0;
    switch (static_cast<FrameKind>(head.kind)) {
      case FrameKind::rail_setup: return agreed_->keeper.on_setup(head.word, body);
      case FrameKind::rail_down: return agreed_->keeper.on_down(head.word, body);
      case FrameKind::rail_probe:
        if (!take_fields(body, is_answer)) return false;
        is_answer != 0
            ? agreed_->striper.on_probe_answer(head.word)
            : host().send_control(FrameKind::rail_probe, head.word, bytes_of(std::uint8_t{1}));
        return true;
      default: return on_rail_frame(*rails_.front(), head, body);
    }
  }

  bool on_rail_frame(Rail& rail, const FrameHead& head, Part body) noexcept override {
    switch (static_cast<FrameKind>(head.kind)) {
      case FrameKind::stripe:
        agreed_->striper.on_sign_of_life(rail);
        return agreed_->targets.on_stripe(rail, head, body);
      case FrameKind::stripes_written: return agreed_->targets.on_written(rail, head.word, body);
      case FrameKind::stripe_key: return agreed_->striper.on_key(rail, head.word, body);
      case FrameKind::stripe_ack: return agreed_->striper.on_ack(rail, head.word);
      default: return false;
    }
  }

  std::byte* landing_place(Rail& rail, const FrameHead& head) noexcept override {
    const bool is_stripe = static_cast<FrameKind>(head.kind) == FrameKind::stripe;
    return is_stripe ? agreed_->targets.landing_place(rail, head) : nullptr;
  }

  void on_rail_writable() noexcept override { host().request_turn(); }

  void on_rail_down(Rail& rail, const Error& cause) noexcept override {
    agreed_->keeper.on_rail_down(rail, cause);
    agreed_->striper.on_rail_down(rail);
    agreed_->targets.on_rail_down(rail);
  }

  Link& link_;
  Keeper::Setting setting_;
  Connector& connector_;
  Rails rails_;
  std::unique_ptr<Agreed> agreed_;
  std::string why_not_ = "the peer offers none; both sides need several, by rails or tcp_flows";
  Alarm tick_;
  bool has_offered_ = false;
  bool has_heard_offer_ = false;
  bool is_connected_ = true;
};

}  // namespace

std::shared_ptr<Mover> make_mover(Link& link, Keeper::Setting setting) {
  return std::make_shared<RailMover>(link, std::move(setting));
}

}  // namespace ferry::detail::rails
