#include "transports/rails/rail.hpp"

namespace ferry::detail::rails {
namespace {

bool is_encrypted(const Link& link) {
  EndpointInfo info;
  link.describe(info);
  return info.encrypted;
}

}  // namespace

Rail::Rail(Owner& owner, MoverHost& host, Link& own_link, RailInfo its_info) noexcept
    : index(0), info(std::move(its_info)), owner_(owner), host_(host), link_(&own_link) {
  info.up = true;
  info.encrypted = is_encrypted(own_link);
}

bool Rail::try_send(FrameHead head, Part body) noexcept {
  return index == 0 ? host_.try_send(head, body) : link_->send(head, body);
}

void Rail::bring_up(NewRail made) {
  owned_ = std::move(made.link);
  link_ = owned_.get();
  info.up = true;
  info.encrypted = is_encrypted(*link_);
  if (!made.path.empty()) info.path = std::move(made.path);
  if (const auto started = link_->start(std::move(made.socket), *this); !started)
    fail(started.error());
}

void Rail::fail(const Error& cause) noexcept {
  if (index == 0) return host_.fail(cause);
  close();
  ++info.failures;
  info.last_failure = cause.message();
  owner_.on_rail_down(*this, cause);
}

void Rail::close() noexcept {
  if (std::exchange(info.up, false) && owned_) owned_->close();
}

bool Rail::on_frame(const FrameHead& head, Part body) noexcept {
  if (!owner_.on_rail_frame(*this, head, body)) {
    fail(make_error(Errc::protocol_error,
                    "the peer sent a frame that breaks the protocol (kind {})",
                    unsigned{head.kind}));
  }
  return is_up();
}

}  // namespace ferry::detail::rails
