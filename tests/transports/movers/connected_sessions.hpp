#pragma once

#include <sys/socket.h>

#include <algorithm>

#include "protocol/session.hpp"
#include "tests/support/engine_mover.hpp"
#include "tests/support/running_loop.hpp"
#include "tests/transports/movers/socket_pair_rails.hpp"
#include "transports/cuda/mover.hpp"
#include "transports/cuda/transport.hpp"
#include "transports/rails/mover.hpp"

// Two sessions on one loop, with a real link between them and only some of its movers.

namespace ferry::testing {

struct MoverSetup {
  std::string_view link;
  std::vector<std::string_view> movers;  ///< Chunks and staging are always there.
  std::optional<EngineMover::Mode> engine = {};
  SocketPairRails* rails = nullptr;
  const char* memory_windows = nullptr;  ///< That option, in place of the environment's.
};

/// One session with what an endpoint would give it. It counts the payload bytes in its frames.
class SessionEnd final : detail::SessionHost, detail::FrameWriter, detail::Job {
 public:
  SessionEnd(detail::Loop& loop, MoverSetup setup) : loop_(loop), setup_(std::move(setup)) {}
  ~SessionEnd() override { mailbox.discard(source); }

  Task<Result<void>> connect(detail::Backend backend, detail::Fd socket, bool dials,
                             CopyEngine& engine) {
    transport_ = backend.create(loop_, settings_);
    socket_ = socket.get();
    detail::SetupChannel channel(loop_, std::move(socket));
    auto setting_up = dials ? transport_->dial(channel) : transport_->accept(channel);
    FERRY_CO_TRY(link_, co_await std::move(setting_up));
    detail::MoverList movers = only_wanted(link_->movers());
    if (setup_.engine) movers.push_back(std::make_shared<EngineMover>(engine, *setup_.engine));
    detail::Receiver::Setting setting{mailbox, source, budgets_, 1h, 64 * mib};
    if (setup_.rails != nullptr) {
      movers.push_back(detail::rails::make_mover(
          *link_, {loop_, setup_.rails->make_connector(loop_), dials, std::chrono::minutes(1)}));
      setting.agreement = {2, true, true};
    }
    detail::FrameWriter& writer = *this;
    detail::SessionHost& host = *this;
    session_ = std::make_unique<detail::Session>("the peer", writer, std::move(movers), host,
                                                 setting, keys);
    request_turn();
    co_return link_->start(channel.take_socket(), *session_);
  }

  [[nodiscard]] detail::Session& session() const { return *session_; }
  [[nodiscard]] detail::OneSided& adapter() const { return *link_->one_sided(); }
  [[nodiscard]] bool has_quarantine() const {
    TransportStatus status;
    cuda_.describe(status);
    return status.counters["peers_in_quarantine"] > 0;
  }
  [[nodiscard]] std::uint64_t bytes_staged() const { return peer_ ? peer_->traffic().staged : 0; }

 private:
  detail::Loop& loop_;
  MoverSetup setup_;
  detail::Settings settings_ = ok(detail::Settings::from(
      setup_.memory_windows != nullptr ? Config().set("verbs_memory_windows", setup_.memory_windows)
                                       : Config()));
  detail::gpu::CudaTransport cuda_{loop_, settings_};
  detail::WorkerBudgets budgets_{64 * mib, 64 * mib};

 public:
  detail::Mailbox mailbox{64 * mib, &cuda_.mailbox_copier()};
  detail::Source source{1};
  detail::Keyring keys;
  std::uint64_t bytes_in_frames = 0;

 private:
  [[nodiscard]] bool wants(std::string_view mover) const {
    return mover == "staging" || std::ranges::count(setup_.movers, mover) > 0;
  }
  [[nodiscard]] detail::MoverList only_wanted(detail::MoverList movers) const {
    std::erase_if(movers, [this](const auto& mover) { return !wants(mover->traits.name); });
    return movers;
  }

  bool count(detail::FrameHead head, bool sent) noexcept {
    using enum detail::FrameKind;
    const auto kind = static_cast<detail::FrameKind>(head.kind);
    if (sent && (kind == chunk || kind == put || kind == got)) bytes_in_frames += head.size;
    return sent;
  }
  bool send(detail::FrameHead head, detail::Part body) noexcept override {
    return count(head, link_->send(head, body));
  }
  bool send_parts(detail::FrameHead head, std::span<const detail::Part> parts) noexcept override {
    return count(head, link_->send_parts(head, parts));
  }
  void gather() noexcept override { link_->gather(); }
  void move_landing_place(detail::Part from, std::byte* to) noexcept override {
    link_->move_landing_place(from, to);
  }
  [[nodiscard]] std::size_t eager_limit() const noexcept override { return link_->eager_limit(); }
  [[nodiscard]] std::size_t chunk_size() const noexcept override { return link_->chunk_size(); }
  // Also for a socket, so that the round trip is not measured: a slow one would skip the fetch.
  [[nodiscard]] bool shares_files() const noexcept override { return true; }
  [[nodiscard]] bool all_written() noexcept override { return link_->all_written(); }

  void run() noexcept override { session_->advance(detail::Clock::now()); }
  void request_turn() noexcept override { loop_.schedule(*this); }
  void disconnect() noexcept override { link_->close(); }
  void on_ended(const Error& /*ending*/) noexcept override {
    if (peer_ && !wants("CUDA IPC")) peer_->end();
  }
  void on_budget_stuck() noexcept override {}
  void pause_reading(bool paused) noexcept override { link_->set_progress({true, !paused}); }
  bool can_spare(std::uint64_t /*bytes*/) noexcept override { return true; }
  detail::MoverList make_device_movers() override {
    peer_ = cuda_.add_peer(socket_, link_->shares_files(), [this] { request_turn(); });
    return only_wanted(detail::gpu::make_movers(peer_));
  }

  std::shared_ptr<detail::LinkTransport> transport_;
  std::unique_ptr<detail::Link> link_;
  int socket_ = -1;
  std::shared_ptr<detail::gpu::Peer> peer_;
  std::unique_ptr<detail::Session> session_;
};

class ConnectedSessions {
 public:
  /// Null if this build or this machine lacks the link.
  static const detail::Backend* backend_for(const MoverSetup& setup) {
    const auto all = detail::backends();
    const auto found = std::ranges::find(all, setup.link, &detail::Backend::name);
    return found != all.end() && found->probe() ? &*found : nullptr;
  }

  explicit ConnectedSessions(const MoverSetup& setup) {
    engine_.on_submit = [this] { (*loop_).defer([this] { engine_.run(); }); };
    std::array<int, 2> sockets{};
    REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, sockets.data()) ==
            0);
    on_loop([&] {
      left = std::make_unique<SessionEnd>(*loop_, setup);
      right = std::make_unique<SessionEnd>(*loop_, setup);
    });
    const detail::Backend backend = *backend_for(setup);
    auto dialling = loop_.spawn(&SessionEnd::connect, left.get(), backend, detail::Fd(sockets[0]),
                                true, std::ref(engine_));
    ok(loop_.spawn(&SessionEnd::connect, right.get(), backend, detail::Fd(sockets[1]), false,
                   std::ref(engine_)));
    ok(dialling.wait());
  }

  // Memory that is still in quarantine when the loop stops is never freed.
  ~ConnectedSessions() {
    on_loop([this] {
      for (const SessionEnd* end : {left.get(), right.get()})
        end->session().abort(end->session().closed_here());
    });
    await([this] { return !left->has_quarantine() && !right->has_quarantine(); });
    on_loop([this] {
      left.reset();
      right.reset();
    });
    loop_.stop();
  }

  void on_loop(const std::function<void()>& call) const {
    ok(loop_.call([&call] {
      call();
      return true;
    }));
  }

  /// Asks after each turn of the loop.
  void await(const std::function<bool()>& condition) const {
    while (!ok(loop_.call([&condition] { return condition(); }))) {
    }
  }

  std::unique_ptr<SessionEnd> left;
  std::unique_ptr<SessionEnd> right;

 private:
  CopyEngine engine_;
  RunningLoop loop_;
};

}  // namespace ferry::testing
