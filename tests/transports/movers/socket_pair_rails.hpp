#pragma once

#include <sys/socket.h>

#include "transports/rail_connector.hpp"
#include "transports/tcp/link.hpp"

namespace ferry::testing {

/// Rails between two sessions of one loop. Calls are for that loop's thread.
class SocketPairRails {
 public:
  static constexpr std::size_t count = 8;

  std::shared_ptr<detail::rails::Connector> make_connector(detail::Loop& loop) {
    return std::make_shared<Connector>(loop, *this);
  }

  /// Shuts a rail's sockets down, if it has any.
  void cut_one(std::size_t choice) const {
    ::shutdown(copies_.at(choice % count).get(), SHUT_RDWR);
  }

 private:
  class Connector final : public detail::rails::Connector {
   public:
    Connector(detail::Loop& loop, SocketPairRails& pairs)
        : detail::rails::Connector({"tcp", detail::TargetDescriptor::smallest_spread}),
          loop_(loop),
          pairs_(pairs) {}

    [[nodiscard]] std::string offer() const override { return {}; }
    Result<std::size_t> agree(std::string_view /*offer*/, bool /*dials*/) override { return count; }
    [[nodiscard]] std::string path(std::size_t /*rail*/) const override { return "a socket pair"; }

    Task<Result<detail::rails::NewRail>> connect(std::size_t rail, bool is_dialler,
                                                 detail::rails::SetupMessages& peer) override {
      detail::Fd socket;
      if (is_dialler) {
        std::array<int, 2> ends{-1, -1};
        ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data());
        socket = detail::Fd(ends[0]);
        pairs_.copies_.at(rail) = detail::Fd(::dup(ends[0]));
        pairs_.for_acceptor_.at(rail) = detail::Fd(ends[1]);
        peer.send({});
      } else {
        FERRY_CO_TRY(co_await peer.receive());
        socket = std::move(pairs_.for_acceptor_.at(rail));
      }
      detail::rails::NewRail made{
          std::make_unique<detail::tcp::SocketLink>(loop_, buffers_, nullptr), std::move(socket)};
      co_return std::move(made);
    }

   private:
    detail::Loop& loop_;
    SocketPairRails& pairs_;
    std::shared_ptr<detail::tcp::SharedState> buffers_ =
        std::make_shared<detail::tcp::SharedState>([](const Error& /*cause*/) {});
  };

  std::array<detail::Fd, count> copies_;
  std::array<detail::Fd, count> for_acceptor_;
};

}  // namespace ferry::testing
