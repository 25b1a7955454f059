// Moves one request's pages of a paged KV cache from a prefill process to a decode process, in one
// call. The caches are on the first GPU, or in host memory if there is none.

#include <algorithm>
#include <ferry/ferry.hpp>
#include <iostream>
#include <numeric>
#include <random>

#include "child.hpp"

namespace {

using namespace std::chrono_literals;

constexpr std::size_t layers = 8;
constexpr std::size_t pages_per_layer = 64;
constexpr std::size_t page_size = std::size_t{64} << 10;
constexpr std::size_t request_pages = 20;
constexpr std::size_t counter = layers * pages_per_layer * page_size;

/// Which page of each layer holds each part of the request.
using PageTable = std::array<std::size_t, request_pages>;

PageTable free_pages(unsigned seed) {
  std::array<std::size_t, pages_per_layer> all{};
  std::iota(all.begin(), all.end(), 0);
  std::ranges::shuffle(all, std::mt19937(seed));
  PageTable table{};
  std::copy_n(all.begin(), table.size(), table.begin());
  return table;
}

std::size_t offset_of(std::size_t layer, std::size_t page) {
  return (layer * pages_per_layer + page) * page_size;
}

/// Stands for what the model computes.
std::vector<std::byte> contents_of(std::size_t layer, std::size_t part) {
  return {page_size, static_cast<std::byte>(layer * request_pages + part + 1)};
}

ferry::Region make_cache(const ferry::Worker& worker) {
  const auto devices = ferry::devices();
  const ferry::Device device = devices.size() > 1 ? devices[1] : devices[0];
  auto cache =
      worker.expose(ferry::Buffer::allocate(counter + 8, device).expect("allocate the cache"));
  cache.write(counter, std::array<std::byte, 8>{}).expect("clear the counter");
  return cache;
}

void prefill(const ferry::Worker& worker, const std::string& address) {
  const ferry::Region cache = make_cache(worker);
  const auto decoder = worker.connect(address).wait().expect("connect");
  const auto key = decoder.recv_value<ferry::RegionKey>("key").wait().expect("receive the key");
  const auto theirs = decoder.recv_value<PageTable>("pages").wait().expect("receive the pages");
  const PageTable ours = free_pages(1);

  std::vector<ferry::Transfer> pages;
  for (std::size_t layer = 0; layer < layers; ++layer) {
    for (std::size_t part = 0; part < request_pages; ++part) {
      cache.write(offset_of(layer, ours[part]), contents_of(layer, part)).expect("fill a page");
      pages.push_back({offset_of(layer, ours[part]), offset_of(layer, theirs[part]), page_size});
    }
  }
  // After kernels, `cache.after(stream)` would come here.
  const auto remote = decoder.open(key).wait().expect("open the decoder's cache");
  remote.put_batch(cache, pages, ferry::Signal{counter}).wait().expect("put the pages");
  const std::string report = to_string(decoder.describe().wait().expect("describe"));
  decoder.send_copy("report", report).wait().expect("send the report");
}

bool decode(const ferry::Worker& worker) {
  const ferry::Region cache = make_cache(worker);
  const auto listener = worker.listen("127.0.0.1:0").wait().expect("listen");
  Child other({listener.address()});
  const auto prefiller = listener.accept().timeout(30s).wait().expect("accept");
  const PageTable ours = free_pages(2);
  prefiller.send_value("key", cache.grant(ferry::Rights::write).wait().expect("grant")).detach();
  prefiller.send_value("pages", ours).detach();
  cache.wait_until(counter, 1).timeout(30s).wait().expect("wait for the pages");

  std::vector<std::byte> page(page_size);
  for (std::size_t layer = 0; layer < layers; ++layer) {
    for (std::size_t part = 0; part < request_pages; ++part) {
      cache.read(offset_of(layer, ours[part]), page).expect("read a page");
      if (page != contents_of(layer, part)) return false;
    }
  }
  const auto report = prefiller.recv("report").wait().expect("receive the report");
  std::cout << layers * request_pages << " pages arrived intact on " << cache.device() << '\n'
            << report.data.text();
  return other.wait();
}

}  // namespace

int main(int argc, char** argv) {
  const auto context = ferry::Context::create().expect("start ferry");
  const auto worker = context.spawn_worker().expect("spawn a worker");
  if (argc == 1) return decode(worker) ? 0 : 1;
  prefill(worker, argv[1]);
}
