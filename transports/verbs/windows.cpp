#include "transports/verbs/windows.hpp"

namespace ferry::detail::verbs {
namespace {

constexpr std::size_t most_windows = 1024;
/// NVIDIA's adapters bind at most 2 GiB.
constexpr std::size_t largest_window = std::size_t{1} << 31;

constexpr std::uint64_t not_issued = ~std::uint64_t{0};

}  // namespace

struct Windows::Window {
  // Freeing the memory can run the application's code, so that is left to the ready queue.
  void release(Loop& loop) noexcept {
    region.reset();
    if (kept) loop.defer([last = std::move(kept)] {});
  }

  /// Null once the window is gone.
  Windows* owner;
  Owned<ibv_mw, ibv_dealloc_mw> handle;
  std::list<WindowPtr>::iterator position = {};

  // While it is in use.
  std::shared_ptr<MemoryRegion> region = nullptr;
  std::span<std::byte> bytes = {};
  Storage* storage = nullptr;
  Ref<Storage> kept = {};  ///< That storage, once the key has gone.
  unsigned access = 0;
  std::uint32_t key = 0;
  std::uint64_t bind = not_issued;  ///< The numbers of its requests.
  std::uint64_t invalidation = not_issued;
  bool is_withdrawn = false;
  std::uint64_t uses = 0;  ///< That are over.
};

class Windows::Key final : public PeerKey {
 public:
  explicit Key(WindowPtr window) noexcept : window_(std::move(window)), use_(window_->uses) {
    key = MemoryRegion::remote_key_for(window_->bytes, window_->key, window_->access);
  }
  ~Key() override {
    if (is_open()) window_->owner->abandon(window_);
  }

  bool withdraw() noexcept override {
    if (is_open()) window_->owner->invalidate(window_);
    return !is_open();
  }

 private:
  [[nodiscard]] bool is_open() const noexcept {
    return window_->owner != nullptr && window_->uses == use_;
  }

  WindowPtr window_;
  std::uint64_t use_;
};

bool Windows::can_open(std::size_t size) const noexcept {
  return domain_.has_windows && size <= largest_window &&
         (!free_.empty() || all_.size() < most_windows);
}

std::unique_ptr<PeerKey> Windows::open(std::shared_ptr<MemoryRegion> region, const Slice& memory,
                                       unsigned access) {
  if (free_.empty()) {
    Owned<ibv_mw, ibv_dealloc_mw> handle(ibv_alloc_mw(domain_.protection.get(), IBV_MW_TYPE_2));
    if (!handle) return nullptr;
    free_.push_back(std::make_shared<Window>(Window{this, std::move(handle)}));
    free_.back()->position = all_.insert(all_.end(), free_.back());
  }
  const WindowPtr window = std::move(free_.back());
  free_.pop_back();
  window->region = std::move(region);
  window->bytes = memory.bytes;
  window->storage = memory.storage.get();
  window->access = access;
  window->key = ibv_inc_rkey(window->handle->rkey);
  window->bind = window->invalidation = not_issued;
  window->is_withdrawn = false;
  due_.emplace_back(window, IBV_WR_BIND_MW);
  on_due_();
  return std::make_unique<Key>(window);
}

void Windows::invalidate(const WindowPtr& window) {
  if (std::exchange(window->is_withdrawn, true)) return;
  due_.emplace_back(window, IBV_WR_LOCAL_INV);
  on_due_();
}

// The memory is about to be given back, so the window is destroyed if that is possible. It is not
// while a request that names it is under way. The memory is then kept until the invalidation.
void Windows::abandon(const WindowPtr& window) noexcept {
  if (!window->is_withdrawn && sends_.completed() >= window->bind) {
    window->owner = nullptr;
    window->handle.reset();
    window->region.reset();
    all_.erase(window->position);
    return;
  }
  if (window->storage != nullptr) window->kept = Ref<Storage>(*window->storage);
  invalidate(window);
}

bool Windows::issue() noexcept {
  for (; !due_.empty(); due_.pop_front()) {
    if (!sends_.has_room()) return false;
    const auto& [window, opcode] = due_.front();
    ibv_send_wr& request = sends_.add(opcode, {}, 0);
    sends_.want_completion();
    if (opcode == IBV_WR_LOCAL_INV) {
      request.invalidate_rkey = window->key;
      window->invalidation = sends_.added();
      invalidating_.push_back(window);
      continue;
    }
    const auto bytes = window->bytes;
    request.bind_mw = {window->handle.get(),
                       window->key,
                       {window->region->get(), std::bit_cast<std::uintptr_t>(bytes.data()),
                        bytes.size(), window->access}};
    window->bind = sends_.added();
  }
  return true;
}

void Windows::retire() noexcept {
  for (; !invalidating_.empty(); invalidating_.pop_front()) {
    Window& window = *invalidating_.front();
    if (sends_.completed() < window.invalidation) return;
    // The next bind has to name the key that the window has now.
    window.handle->rkey = window.key;
    window.release(loop_);
    ++window.uses;
    free_.push_back(invalidating_.front());
  }
}

void Windows::close() noexcept {
  for (const WindowPtr& window : std::exchange(all_, {})) {
    window->owner = nullptr;
    window->handle.reset();
    window->release(loop_);
  }
  free_.clear();
  due_.clear();
  invalidating_.clear();
}

}  // namespace ferry::detail::verbs
