#pragma once

#include <ferry/ferry.hpp>

#include "tools/gpu_bench/driver_copies.hpp"
#include "tools/process/process.hpp"

// Transfers as a framework makes them, to a second process of this program.

namespace gpu_bench {

inline constexpr std::size_t view_size = std::size_t{1} << 20;
inline constexpr std::size_t page_size = std::size_t{32} << 10;
inline constexpr std::size_t page_count = 1000;

template <class T, class E>
T or_throw(ferry::Result<T, E> result) {
  if (!result) throw std::runtime_error(result.error().message());
  return *std::move(result);
}

inline ferry::Config by_ipc() {
  ferry::Config config;
  config.set("transports", "shm").set("cuda_ipc", "on").set("fetch_grace", "10s");
  return config;
}

/// The second process: it gives a key to its GPU memory, and receives until the connection ends.
inline void be_peer(const std::string& address) {
  const auto context = or_throw(ferry::Context::create(by_ipc()));
  const auto worker = or_throw(context.local_worker());
  const auto gpu = or_throw(ferry::Device::named("cuda:0"));
  const auto peer = or_throw(worker.connect(address).wait());
  const auto region = worker.expose(or_throw(ferry::Buffer::allocate(payload_size, gpu)));
  or_throw(peer.send_value("key", or_throw(region.grant(ferry::Rights::write).wait())).wait());
  while (peer.recv("view", ferry::default_allocator, gpu).wait()) {
  }
}

class FrameworkPeer {
 public:
  explicit FrameworkPeer(CUdeviceptr allocation) : start_(std::bit_cast<std::byte*>(allocation)) {}

  /// Sends views of the allocation one at a time, and drops each.
  double view_rate(int count) {
    const auto send = [this] {
      next_view_ = (next_view_ + view_size) % payload_size;
      or_throw(peer_.send("view", view(next_view_, view_size)).wait());
    };
    return checked(rate_of(view_size, count, send, [] {}));
  }

  /// Puts batches of pages that have a gap behind each.
  double page_rate(int count) {
    std::vector<ferry::Transfer> pages;
    pages.reserve(page_count);
    for (std::size_t page = 0; page < page_count; ++page)
      pages.push_back({2 * page * page_size, 2 * (page_count - 1 - page) * page_size, page_size});
    const auto local = worker_.expose(view(0, payload_size));
    const auto put = [&] { or_throw(remote_.put_batch(local, pages).wait()); };
    return checked(rate_of(page_count * page_size, count, put, [] {}));
  }

 private:
  [[nodiscard]] ferry::Buffer view(std::size_t offset, std::size_t size) const {
    return or_throw(ferry::unsafe::borrow_cuda(start_ + offset, size, [] {}));
  }

  [[nodiscard]] double checked(double rate) const {
    const ferry::GpuTraffic traffic = or_throw(peer_.describe().wait()).gpu;
    if (traffic.staged > 0) throw std::runtime_error("it was staged: " + traffic.why_staged);
    return rate;
  }

  std::byte* start_;
  std::size_t next_view_ = 0;
  ferry::Context context_ = or_throw(ferry::Context::create(by_ipc()));
  ferry::Worker worker_ = or_throw(context_.local_worker());
  ferry::Listener listener_ = or_throw(worker_.listen("127.0.0.1:0").wait());
  ferry::tools::Process process_{
      std::vector<std::string>{ferry::tools::own_program(), "--peer", listener_.address()}};
  ferry::Endpoint peer_ = or_throw(listener_.accept().wait());
  ferry::RemoteRegion remote_ =
      or_throw(peer_.open(or_throw(peer_.recv_value<ferry::RegionKey>("key").wait())).wait());
};

}  // namespace gpu_bench
