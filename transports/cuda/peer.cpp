#include "transports/cuda/peer.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>

#include "core/gpu/reclaimer.hpp"

namespace ferry::detail::gpu {
namespace {

/// More allocations than a GPU has room for, at the 2 MiB that an IPC handle covers at least.
constexpr std::size_t most_unmapping = std::size_t{1} << 20;

Result<Fd> duplicate(int socket) {
  return Fd::from(::fcntl(socket, F_DUPFD_CLOEXEC, 0), "cannot keep the connection's socket");
}

Result<Slice> within(const Slice& allocation, std::uint64_t offset, std::size_t size) {
  if (offset <= allocation.bytes.size() && size <= allocation.bytes.size() - offset)
    return allocation.part(offset, size);
  return Error(Errc::protocol_error, "the peer's allocation is smaller than it said");
}

}  // namespace

/// This side's half of the socket stays open while this lives.
class Peer::Lease : Immovable {
 public:
  explicit Lease(Fd its_socket) noexcept : socket(std::move(its_socket)) {}
  ~Lease() { ::shutdown(socket.get(), SHUT_WR); }

  const Fd socket;
};

Peer::Peer(Copier& its_copier, Quarantine& quarantine, const Settings& settings, int socket,
           bool same_host, Wake its_wake)
    : copier(its_copier),
      wake(std::move(its_wake)),
      loop_(copier.loop),
      quarantine_(quarantine),
      socket_(socket),
      same_host_(same_host),
      ipc_(settings.cuda_ipc),
      most_mapped_(settings.cuda_ipc_handles),
      loader_(std::make_unique<Loader>(copier, wake)) {}

Result<void> Peer::take_lease() {
  if (lease_) return {};
  FERRY_TRY(Fd socket, duplicate(socket_));
  lease_ = std::make_shared<Lease>(std::move(socket));
  return {};
}

Peer::Exported Peer::export_for_region(const Slice& memory, const Capabilities& importer) {
  Exported result;
  IpcDescriptor& descriptor = result.descriptor;
  if (!is_on_gpu(memory) || memory.bytes.empty()) return result;
  descriptor.kind = IpcDescriptor::Kind::not_exportable;
  if (is_this_process(importer)) {
    if (auto token = take_lease().and_then([&] { return Token::issue(memory, descriptor); }))
      result.token = std::move(*token);
  } else if (!same_host_) {
    descriptor.kind = IpcDescriptor::Kind::other_link;
  } else if (!ipc_ || importer.opens_handles == 0) {
    descriptor.kind = IpcDescriptor::Kind::switched_off;
  } else if (const auto exported =
                 driver().export_memory(place_of(memory).context, memory.bytes.data());
             exported && take_lease()) {
    descriptor = {
        IpcDescriptor::Kind::handle, {}, exported->buffer_id, exported->offset, exported->handle};
  }
  return result;
}

Peer::Exported Peer::export_for_message(const Slice& memory, const Capabilities& importer) {
  Exported result = export_for_region(memory, importer);
  if (result.descriptor.kind != IpcDescriptor::Kind::handle) return result;
  Block& block = GpuStorage::of(memory).block();
  if (exported_.try_emplace(block.serial, result.descriptor.buffer_id, block.keep).second) {
    ++blocks_exported_[result.descriptor.buffer_id];
    block.add_exporter(shared_from_this());
  }
  return result;
}

void Peer::on_block_released(std::uint64_t block) {
  loop_->post([self = shared_from_this(), block] { self->on_recalled(block); });
}

// While another block of the same allocation is exported, nobody can free that allocation.
void Peer::on_recalled(std::uint64_t block) {
  auto entry = exported_.extract(block);
  if (!entry) return;
  auto& [buffer_id, keep] = entry.mapped();
  if (--blocks_exported_[buffer_id] > 0) return;
  blocks_exported_.erase(buffer_id);
  recalled_.emplace(buffer_id, std::move(keep));
  notices_.push_back({Notice::Kind::unmap, buffer_id});
  wake();
}

bool Peer::on_unmapped(std::uint64_t buffer_id) {
  const auto oldest = recalled_.lower_bound(buffer_id);
  if (oldest == recalled_.end() || oldest->first != buffer_id) return false;
  recalled_.erase(oldest);
  return true;
}

std::shared_ptr<void> Peer::when_released(std::function<void(Peer&)> call) {
  const auto tell = [self = shared_from_this(), call = std::move(call)](void* /*nothing*/) {
    self->loop_->post([self, call] {
      if (!self->loader_) return;
      call(*self);
      self->wake();
    });
  };
  return {nullptr, tell};
}

Result<Slice> Peer::open(const IpcDescriptor& descriptor, const Place& user,
                         std::shared_ptr<void> release_guard) {
  if (descriptor.kind != IpcDescriptor::Kind::handle || !same_host_ || !ipc_)
    return Error(Errc::unsupported, std::string(descriptor.obstacle()));
  FERRY_TRY(take_lease());
  FERRY_TRY(const auto bytes, driver().open(user.context, descriptor.handle));
  auto keep = keep_until([user, bytes, lease = lease_, last = std::move(release_guard)] {
    driver().close(user.context, bytes.data());
  });
  return GpuStorage::make(
      std::make_unique<Block>(Place{MemoryKind::device, user.device, user.context},
                              std::move(keep)),
      bytes);
}

Result<Slice> Peer::import_for_message(const IpcDescriptor& descriptor, std::size_t size,
                                       const Place& user) {
  if (descriptor.kind == IpcDescriptor::Kind::token) {
    FERRY_TRY(const Slice memory, Token::redeem(descriptor));
    return within(memory, 0, size);
  }
  const auto known = std::ranges::find_if(mapped_, [&](const Mapped& each) {
    return each.buffer_id == descriptor.buffer_id && each.handle == descriptor.handle &&
           place_of(each.allocation).context == user.context;
  });
  if (known != mapped_.end()) {
    mapped_.splice(mapped_.begin(), mapped_, known);
  } else {
    FERRY_TRY(Slice allocation, open(descriptor, user, nullptr));
    if (mapped_.size() == most_mapped_) mapped_.pop_back();
    mapped_.push_front({descriptor.buffer_id, descriptor.handle, std::move(allocation)});
  }
  return within(mapped_.front().allocation, descriptor.offset, size);
}

Result<Slice> Peer::import_for_region(const IpcDescriptor& descriptor, std::size_t size,
                                      const Place& user, std::uint64_t slot) {
  // Filled only on success: after a failure the key stays open, and is served.
  const auto last = std::make_shared<std::shared_ptr<void>>();
  Slice memory;
  if (descriptor.kind == IpcDescriptor::Kind::token) {
    FERRY_TRY(take_lease());
    FERRY_TRY(memory, Token::redeem(descriptor));
    // Members are destroyed last to first, so the owner is told only after `memory` is released.
    struct Held {
      std::shared_ptr<void> release_guard;
      std::shared_ptr<Lease> lease;
      Slice memory;
    };
    auto keep = keep_until([held = Held{last, lease_, memory}] {});
    memory =
        GpuStorage::make(std::make_unique<Block>(place_of(memory), std::move(keep)), memory.bytes);
  } else {
    FERRY_TRY(memory, open(descriptor, user, last));
  }
  FERRY_TRY(memory, within(memory, descriptor.offset, size));
  *last =
      when_released([slot](Peer& self) { self.notices_.push_back({Notice::Kind::forget, slot}); });
  return memory;
}

void Peer::on_unmap(std::uint64_t buffer_id) {
  if (unmapping_.size() == most_unmapping) {
    return fail(make_error(Errc::protocol_error,
                           "it has asked to unmap {} allocations without waiting for a reply",
                           most_unmapping));
  }
  mapped_.remove_if([buffer_id](const Mapped& each) { return each.buffer_id == buffer_id; });
  unmapping_.push_back(buffer_id);
  if (unmapping_.size() == 1) confirm_unmapping();
}

// The reclaimer works in order, so the answers also follow a handle that the cache has just
// evicted. One cleanup covers all requests so far, so a peer cannot fill the reclaimer's queue.
void Peer::confirm_unmapping() {
  auto guard = when_released([covered = std::ssize(unmapping_)](Peer& self) {
    auto& ids = self.unmapping_;
    for (const std::uint64_t id : std::span(ids.begin(), ids.begin() + covered))
      self.notices_.push_back({Notice::Kind::unmapped, id});
    ids.erase(ids.begin(), ids.begin() + covered);
    if (!ids.empty()) self.confirm_unmapping();
  });
  later([last = std::move(guard)] {});
}

void Peer::count(const IpcDescriptor& descriptor, std::uint64_t size) noexcept {
  (descriptor.kind == IpcDescriptor::Kind::token ? traffic_.direct : traffic_.ipc) += size;
}

void Peer::count_staged(std::uint64_t size, std::string_view reason) {
  traffic_.staged += size;
  if (!reason.empty()) traffic_.why_staged = reason;
}

GpuTraffic Peer::traffic() const {
  GpuTraffic now = traffic_;
  now.open_handles = mapped_.size();
  return now;
}

void Peer::fail(const Error& cause) {
  if (!failure_) failure_ = cause;
  wake();
}

Result<void> Peer::advance() {
  if (failure_) return *failure_;
  return loader_->advance();
}

void Peer::end() {
  loader_.reset();
  mapped_.clear();
  for (auto& [block, descriptor] : std::exchange(exported_, {}))
    quarantine(std::move(descriptor.second));
  for (auto& [buffer_id, keep] : std::exchange(recalled_, {})) quarantine(std::move(keep));
  const auto lease = std::exchange(lease_, nullptr);
  if (!quarantined_.empty())
    quarantine_.hold(duplicate(lease->socket.get()), std::exchange(quarantined_, {}));
}

}  // namespace ferry::detail::gpu
