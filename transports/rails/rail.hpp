#pragma once

#include "transports/rail_connector.hpp"

namespace ferry::detail::rails {

/// One rail as it comes and goes: its link, if it is up, and what `describe` says of it.
class Rail final : FrameSink, Immovable {
 public:
  class Owner {
   public:
    /// False if the frame breaks the protocol.
    virtual bool on_rail_frame(Rail& rail, const FrameHead& head, Part body) noexcept = 0;
    virtual std::byte* landing_place(Rail& rail, const FrameHead& head) noexcept = 0;
    virtual void on_rail_writable() noexcept = 0;
    /// Its link has been closed, or an attempt has failed.
    virtual void on_rail_down(Rail& rail, const Error& cause) noexcept = 0;

   protected:
    ~Owner() = default;
  };

  /// Rail 0 borrows the connection's link, which `host` writes to.
  Rail(Owner& owner, MoverHost& host, Link& own_link, RailInfo its_info) noexcept;
  Rail(Owner& owner, MoverHost& host, std::size_t its_index, RailInfo its_info) noexcept
      : index(its_index), info(std::move(its_info)), owner_(owner), host_(host) {}

  [[nodiscard]] bool is_up() const noexcept { return info.up; }

  // These three need it to be up.
  bool try_send(FrameHead head, Part body = {}) noexcept;
  [[nodiscard]] FrameWriter& writer() const noexcept { return *link_; }
  [[nodiscard]] OneSided* adapter() const noexcept { return link_->one_sided(); }

  void bring_up(NewRail made);
  /// For rail 0 that ends the connection.
  void fail(const Error& cause) noexcept;
  /// Without telling the owner.
  void close() noexcept;
  /// For a rail that is down. Its link can be up the stack when it fails, so it is destroyed later.
  std::unique_ptr<Link> take_link() noexcept { return std::move(owned_); }

  const std::size_t index;
  RailInfo info;

 private:
  bool on_frame(const FrameHead& head, Part body) noexcept override;
  std::byte* landing_place(const FrameHead& head) noexcept override {
    return owner_.landing_place(*this, head);
  }
  void on_writable() noexcept override { owner_.on_rail_writable(); }
  void on_broken(const Error& cause) noexcept override { fail(cause); }

  Owner& owner_;
  MoverHost& host_;
  std::unique_ptr<Link> owned_;
  Link* link_ = nullptr;
};

using Rails = std::vector<std::unique_ptr<Rail>>;

}  // namespace ferry::detail::rails
