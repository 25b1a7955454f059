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
           bool same_host, Wake its_wake, std::size_t its_lane)
    : copier(its_copier),
      wake(std::move(its_wake)),
      lane(its_lane),
      loop_(copier.loop),
      quarantine_(quarantine),
      socket_(socket),
      same_host_(same_host),
      ipc_(settings.cuda_ipc),
      loader_(std::make_unique<Loader>(copier, wake)),
      exports_(std::make_shared<Exports>(copier.loop, settings,
                                         [this](std::uint64_t id) {
                                           notices_.push_back({Notice::Kind::unmap, id});
                                           wake();
                                         })),
      imports_(settings.cuda_ipc_handles) {}

Result<void> Peer::take_lease() {
  if (lease_) return {};
  FERRY_TRY(Fd socket, duplicate(socket_));
  lease_ = std::make_shared<Lease>(std::move(socket));
  return {};
}

Peer::Exported Peer::export_memory(const Slice& memory, const Capabilities& importer,
                                   const Function<Result<Exported>(const Allocation&)>& add) {
  using Kind = IpcDescriptor::Kind;
  const auto none = [](Kind kind) {
    const IpcDescriptor descriptor{kind};
    return Exported{descriptor, nullptr, std::string(descriptor.obstacle())};
  };
  if (!is_on_gpu(memory) || memory.bytes.empty()) return none(Kind::host_memory);
  const bool is_near = is_this_process(importer);
  if (!is_near && !same_host_) return none(Kind::other_link);
  if (!is_near && (!ipc_ || importer.opens_handles == 0)) return none(Kind::switched_off);
  auto exported = take_lease().and_then([&]() -> Result<Exported> {
    if (!is_near) return exportable_allocation(memory, importer).and_then(std::cref(add));
    Exported result;
    FERRY_TRY(result.token, Token::issue(memory, result.descriptor));
    return result;
  });
  if (exported) return std::move(*exported);
  return {{Kind::not_exportable}, nullptr, exported.error().message()};
}

Peer::Exported Peer::export_for_region(const Slice& memory, const Capabilities& importer) {
  return export_memory(memory, importer, [&](const Allocation& allocation) -> Result<Exported> {
    FERRY_TRY(const Export exported,
              driver().export_allocation(place_of(memory).context, allocation));
    return Exported{describe_export(memory, allocation, exported), exported.files};
  });
}

Peer::Exported Peer::export_for_message(const Slice& memory, const Capabilities& importer) {
  return export_memory(memory, importer, [&](const Allocation& allocation) -> Result<Exported> {
    FERRY_TRY(const IpcDescriptor descriptor, exports_->add(memory, allocation));
    return Exported{descriptor};
  });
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

Result<void> Peer::prepare_to_open(const IpcDescriptor& descriptor) {
  if (descriptor.needs_opening() && same_host_ && ipc_) return take_lease();
  return Error(Errc::unsupported, std::string(descriptor.obstacle()));
}

Result<Slice> Peer::import_for_message(const IpcDescriptor& descriptor, std::size_t size,
                                       const Place& user) {
  if (descriptor.kind == IpcDescriptor::Kind::token) {
    FERRY_TRY(const Slice memory, Token::redeem(descriptor));
    return within(memory, 0, size);
  }
  FERRY_TRY(prepare_to_open(descriptor));
  FERRY_TRY(const Slice allocation, imports_.get(descriptor, user, lease_));
  return within(allocation, descriptor.offset, size);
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
    FERRY_TRY(prepare_to_open(descriptor));
    FERRY_TRY(memory,
              open_now(descriptor, user,
                       std::make_shared<std::pair<std::shared_ptr<Lease>, Keep>>(lease_, last)));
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
  imports_.remove(buffer_id);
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
  now.open_handles = imports_.open_count();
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
  imports_.clear();
  std::ranges::move(exports_->end(), std::back_inserter(quarantined_));
  const auto lease = std::exchange(lease_, nullptr);
  if (!quarantined_.empty())
    quarantine_.hold(duplicate(lease->socket.get()), std::exchange(quarantined_, {}));
}

}  // namespace ferry::detail::gpu
