#include "transports/shm/transport.hpp"

#include <optional>

#include "core/diagnostics/text.hpp"
#include "core/memory/fields.hpp"
#include "ferry/try.hpp"
#include "transports/setup_steps.hpp"
#include "transports/shm/descriptor_socket.hpp"
#include "transports/shm/link.hpp"

// Three messages set a link up: the acceptor's invitation, the dialler's cookie with the segment,
// and the acceptor's cookie.

namespace ferry::detail::shm {
namespace {

/// One side's link before the cookies have been exchanged.
struct Draft {
  std::unique_ptr<RingLink> link;
  pid_t peer = 0;
};

Result<std::vector<std::string>> probe() {
  FERRY_TRY(Segment::create(0));
  return std::vector<std::string>{"memfd"};
}

/// Whether a failure is likely to pass by itself.
bool is_shortage(const Error& error) {
  const std::error_code code = error.error_code();
  return code == std::errc::too_many_files_open ||
         code == std::errc::too_many_files_open_in_system || code == std::errc::not_enough_memory;
}

/// Each link has a segment of its own. All that they share is the right to create shared memory,
/// which a process can lose, for example by entering a sandbox.
class RingTransport final : public LinkTransport {
 public:
  RingTransport(Loop& loop, const Settings& settings) noexcept
      : loop_(loop),
        ring_size_(settings.shm_ring_size),
        cross_memory_(settings.cross_memory_attach) {}

  Task<LinkResult> dial(SetupChannel& channel) override {
    FERRY_CO_TRY(const Invitation invitation, co_await receive_step<Invitation>(channel));
    Draft draft;
    Fd file;
    const Result<Cookie> offered = offer_segment(channel, invitation, file, draft);
    FERRY_CO_TRY(co_await send_step(channel, offered, file.get()));
    FERRY_CO_TRY(const Cookie cookie, co_await receive_step<Cookie>(channel));
    draft.link->mover()->attach(draft.peer, cookie);
    co_return std::move(draft.link);
  }

  Task<LinkResult> accept(SetupChannel& channel) override {
    std::optional<DescriptorSocket> passing_socket;
    const Result<Invitation> invitation = invite(channel, passing_socket);
    FERRY_CO_TRY(co_await send_step(channel, invitation));
    FERRY_CO_TRY(const Cookie cookie, co_await receive_step<Cookie>(channel));
    Draft draft;
    const Result<Cookie> taken = take_segment(channel, passing_socket, draft);
    FERRY_CO_TRY(co_await send_step(channel, taken));
    draft.link->mover()->attach(draft.peer, cookie);
    co_return std::move(draft.link);
  }

  void stop(const Error& /*reason*/) noexcept override {}

  Result<void> restart() override {
    FERRY_TRY(probe());
    return {};
  }

  void describe(TransportStatus& status) const override {
    status.counters["segments_created"] = segments_created_;
  }

 private:
  Result<Fd> create_segment() {
    auto file = Segment::create(ring_size_);
    if (file) {
      ++segments_created_;
    } else if (const auto usable = probe(); !usable && !is_shortage(usable.error())) {
      fail({usable.error(), false});
    }
    return file;
  }

  static Result<Invitation> invite(const SetupChannel& channel,
                                   std::optional<DescriptorSocket>& passing_socket) {
    if (is_unix_socket(channel.socket())) return Invitation{};
    FERRY_TRY(DescriptorSocket opened, DescriptorSocket::open());
    return passing_socket.emplace(std::move(opened)).invitation();
  }

  /// Sets `file` if the channel itself is to carry it.
  Result<Cookie> offer_segment(const SetupChannel& channel, const Invitation& invitation, Fd& file,
                               Draft& draft) {
    FERRY_TRY(Fd created, create_segment());
    const bool direct = is_unix_socket(channel.socket());
    FERRY_TRY(draft.peer,
              direct ? same_user_process(channel.socket()) : pass_descriptor(invitation, created));
    FERRY_TRY(draft.link, make_link(created, true));
    if (direct) file = std::move(created);
    return draft.link->mover()->cookie();
  }

  Result<Cookie> take_segment(SetupChannel& channel,
                              const std::optional<DescriptorSocket>& passing_socket,
                              Draft& draft) const {
    Fd file = channel.take_descriptor();
    FERRY_TRY(draft.peer,
              passing_socket ? passing_socket->collect(file) : same_user_process(channel.socket()));
    FERRY_TRY(draft.link, make_link(file, false));
    return draft.link->mover()->cookie();
  }

  [[nodiscard]] Result<std::unique_ptr<RingLink>> make_link(const Fd& file, bool dialler) const {
    FERRY_TRY(Segment segment, Segment::map(file, dialler));
    FERRY_TRY(const Nonce secret, make_nonce());
    return std::make_unique<RingLink>(loop_, std::move(segment), secret, cross_memory_);
  }

  Loop& loop_;
  std::size_t ring_size_;
  bool cross_memory_;
  std::uint64_t segments_created_ = 0;
};

std::shared_ptr<LinkTransport> create(Loop& loop, const Settings& settings) {
  return std::make_shared<RingTransport>(loop, settings);
}

}  // namespace

Backend backend() { return {"shm", probe, create, false}; }

}  // namespace ferry::detail::shm
