#pragma once

#include <functional>
#include <map>

#include "core/memory/buffer.hpp"
#include "transports/mover.hpp"

// A mover that the library has never heard of, written against transports/mover.hpp alone. Both
// sides share a copy engine, which stands for a device: it copies when the test says so, outside
// any call of the protocol.

namespace ferry::testing {

class CopyEngine {
 public:
  enum class State : std::uint8_t { queued, started, done, declined, failed };

  /// Dropping it cancels the copy.
  struct Job {
    [[nodiscard]] Result<detail::Move::Step> step() const {
      using Step = detail::Move::Step;
      if (state == State::failed) return Error(Errc::refused, "the engine has failed");
      return state == State::done       ? Step::done
             : state == State::declined ? Step::declined
                                        : Step::pending;
    }

    detail::MoverHost& host;
    std::function<bool()> copy;  ///< False if the peer's memory has gone. The job then never ends.
    State state = State::queued;
  };

  /// Memory that one side lets the engine use, for as long as that side keeps this.
  struct Window {
    std::span<std::byte> memory;
    bool claimed = false;
    bool read = false;
  };

  std::shared_ptr<Job> submit(detail::MoverHost& host, std::function<bool()> copy) {
    auto job = std::make_shared<Job>(Job{host, std::move(copy)});
    jobs_.push_back(job);
    if (on_submit) on_submit();
    return job;
  }

  /// Takes every job that has not ended to `state`, and returns how many those were.
  std::size_t run(State state = State::done) {
    std::size_t count = 0;
    for (const auto& weak : jobs_) {
      const auto job = weak.lock();
      if (!job || job->state > State::started || (state == State::done && !job->copy())) continue;
      job->state = state;
      job->host.request_turn();
      ++count;
    }
    return count;
  }

  /// Returns the window's id.
  std::uint64_t add(const std::shared_ptr<Window>& window) {
    windows_.push_back(window);
    return windows_.size() - 1;
  }
  [[nodiscard]] std::shared_ptr<Window> find(std::uint64_t id) const {
    return windows_.at(id).lock();
  }

  std::function<void()> on_submit;
  std::size_t smallest = 1;   ///< Smaller payloads are declined.
  bool reports_late = false;  ///< A write is issued, and never reported as done.

 private:
  std::vector<std::weak_ptr<Job>> jobs_;
  std::vector<std::weak_ptr<Window>> windows_;
};

class EngineMover final : public detail::Mover {
 public:
  enum class Mode : std::uint8_t { pull, write };

  EngineMover(CopyEngine& engine, Mode mode) noexcept
      : Mover({"copy engine", 100, Carries::host_memory}), engine_(engine), mode_(mode) {}

  std::unique_ptr<detail::Offer> offer(detail::Part payload, detail::Storage* /*storage*/,
                                       detail::OfferDescriptor& descriptor) noexcept override {
    if (mode_ != Mode::pull || payload.size() < engine_.smallest) return nullptr;
    auto offer = std::make_unique<WindowOffer>();
    offer->window->memory = {const_cast<std::byte*>(payload.data()), payload.size()};
    descriptor = {offer_flag, {engine_.add(offer->window), 0}};
    return offer;
  }

  std::unique_ptr<detail::Pull> pull(std::uint64_t /*message*/,
                                     const detail::OfferDescriptor& offer,
                                     std::span<std::byte> target) noexcept override {
    const auto offered = offer.flags == offer_flag ? engine_.find(offer.words[0]) : nullptr;
    if (!offered) return nullptr;
    offered->claimed = true;
    const auto copy = [source = std::weak_ptr(offered), target] {
      const auto window = source.lock();
      if (!window) return false;
      detail::copy_bytes(target.data(), window->memory);
      return window->read = true;
    };
    return std::make_unique<JobMove<detail::Pull>>(engine_.submit(host(), copy));
  }

  std::unique_ptr<detail::MemoryExport> export_target(
      std::uint64_t message, const detail::Slice& target,
      detail::TargetDescriptor& /*descriptor*/) noexcept override {
    if (mode_ != Mode::write || target.bytes.size() < engine_.smallest) return nullptr;
    return export_window(target_frame, message, target.bytes);
  }

  [[nodiscard]] bool can_write(std::uint64_t message,
                               const detail::TargetDescriptor& /*target*/) const noexcept override {
    return targets_.contains(message);
  }

  std::unique_ptr<detail::PieceSend> send_piece(detail::PieceOrder& order) noexcept override {
    if (!targets_.contains(order.message)) return nullptr;
    const auto copy = [this, id = targets_[order.message], source = order.memory.bytes,
                       offset = order.offset] {
      const auto window = engine_.find(id);
      if (window) detail::copy_bytes(&window->memory[offset], source);
      return window != nullptr;
    };
    return std::make_unique<JobSend>(engine_.submit(host(), copy), order, engine_.reports_late);
  }

  std::unique_ptr<detail::MemoryExport> export_region(const detail::ExportOrder& order,
                                                      detail::Opened& /*terms*/) noexcept override {
    return export_window(region_frame, order.slot, order.memory.bytes);
  }

  bool import_region(detail::ImportedRegion& region, std::string& /*why*/) noexcept override {
    return regions_.contains(region.slot);
  }

  std::unique_ptr<detail::DirectAccess> access(detail::AccessOrder& order) noexcept override {
    using Verb = detail::AccessOrder::Verb;
    if (order.verb == Verb::atomic || !regions_.contains(order.region.slot) ||
        detail::size_of(order.ranges) < engine_.smallest)
      return nullptr;
    const auto copy = [this, id = regions_[order.region.slot], order] {
      const auto window = engine_.find(id);
      if (!window) return false;
      for (const Transfer& range : order.ranges) {
        const std::span local(order.local + range.local_offset, range.size);
        const auto remote = window->memory.subspan(range.remote_offset, range.size);
        order.verb == Verb::put ? detail::copy_bytes(remote.data(), local)
                                : detail::copy_bytes(local.data(), remote);
      }
      return true;
    };
    return std::make_unique<JobAccess>(engine_.submit(host(), copy), order.atomic.has_value());
  }

  Heard on_frame(const detail::FrameHead& head, detail::Part body) noexcept override {
    const auto kind = static_cast<detail::FrameKind>(head.kind);
    if (kind != target_frame && kind != region_frame) return Heard::not_mine;
    auto& windows = kind == target_frame ? targets_ : regions_;
    return detail::read_body(body, windows[head.word]) ? Heard::accepted : Heard::malformed;
  }

  static constexpr std::uint64_t offer_flag = 1 << 8;
  /// word: a message or a slot. Body: the id of its window.
  static constexpr auto target_frame = detail::FrameKind{126};
  static constexpr auto region_frame = detail::FrameKind{127};

 private:
  using Step = detail::Move::Step;

  struct WindowOffer final : detail::Offer {
    bool withdraw() noexcept override { return !window->claimed; }
    bool interrupt() noexcept override { return window->claimed && !window->read; }

    std::shared_ptr<CopyEngine::Window> window = std::make_shared<CopyEngine::Window>();
  };

  struct WindowExport final : detail::MemoryExport {
    std::shared_ptr<CopyEngine::Window> window = std::make_shared<CopyEngine::Window>();
  };

  template <class Kind>
  struct JobMove : Kind {
    explicit JobMove(std::shared_ptr<CopyEngine::Job> its_job) : job(std::move(its_job)) {}

    Result<Step> advance(std::size_t& /*allowance*/) noexcept override { return job->step(); }
    [[nodiscard]] bool can_stop() const noexcept override {
      return job->state != CopyEngine::State::started;
    }

    std::shared_ptr<CopyEngine::Job> job;
  };

  struct JobSend final : JobMove<detail::PieceSend> {
    JobSend(std::shared_ptr<CopyEngine::Job> its_job, const detail::PieceOrder& order, bool is_late)
        : JobMove(std::move(its_job)),
          message(order.message),
          size(order.memory.bytes.size()),
          late(is_late) {}

    Result<Step> advance(std::size_t& /*allowance*/) noexcept override {
      if (job->state != CopyEngine::State::done) return job->step();
      const auto head = detail::make_head(detail::FrameKind::placed, message, sizeof size);
      if (!told) told = job->host.try_send(head, detail::bytes_of(size));
      return !told ? Step::pending : late ? Step::issued : Step::done;
    }
    [[nodiscard]] std::uint64_t progress() const noexcept override {
      return job->state == CopyEngine::State::done ? size : 0;
    }

    std::uint64_t message;
    std::uint64_t size;
    bool late;
    bool told = false;
  };

  struct JobAccess final : JobMove<detail::DirectAccess> {
    JobAccess(std::shared_ptr<CopyEngine::Job> its_job, bool its_signal)
        : JobMove(std::move(its_job)), has_signal(its_signal) {}

    [[nodiscard]] bool leaves_signal() const noexcept override { return has_signal; }

    bool has_signal;
  };

  std::unique_ptr<detail::MemoryExport> export_window(detail::FrameKind kind, std::uint64_t word,
                                                      std::span<std::byte> memory) {
    if (!host().allows_optional_frames()) return nullptr;
    auto exported = std::make_unique<WindowExport>();
    exported->window->memory = memory;
    host().send_control(kind, word, detail::bytes_of(engine_.add(exported->window)));
    return exported;
  }

  CopyEngine& engine_;
  Mode mode_;
  std::map<std::uint64_t, std::uint64_t> targets_;  ///< The peer's windows, by message.
  std::map<std::uint64_t, std::uint64_t> regions_;  ///< And by slot.
};

}  // namespace ferry::testing
