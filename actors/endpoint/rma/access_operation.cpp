#include "actors/endpoint/rma/access_operation.hpp"

namespace ferry::detail {

AccessBase::AccessBase(Verb verb, std::shared_ptr<RemoteState> remote, LocalSide local)
    : RemoteAccess(verb, *remote->window),
      remote_(std::move(remote)),
      local_side_(std::move(local)),
      endpoint_(remote_->endpoint.shared_from_this()),
      is_get_(verb == Verb::get) {
  if (verb == Verb::open || verb == Verb::atomic) {
    local_ = reinterpret_cast<std::byte*>(&answer_);
    single_range_.size = verb == Verb::open ? sizeof answer_.terms : sizeof answer_.word;
    ranges_ = {&single_range_, 1};
  } else {
    local_ =
        local_side_.region ? local_side_.region->memory.data() : local_side_.memory.bytes.data();
    ranges_ = local_side_.ranges;
    const auto& region = local_side_.region;
    local_memory_ = region ? region->slice() : local_side_.memory;
    const Slice& memory = local_memory_;
    if (memory.via_gpu() && !memory.bytes.empty() && (!region || !ranges_.empty())) {
      gpu_ = std::make_unique<GpuSide>();
      gpu_->memory = memory;
      gpu_->hold = region;
      gpu_->marks = gpu::events_of(memory);
    }
  }
}

void AccessBase::set_single_range(std::size_t remote_offset) {
  single_range_ = {0, remote_offset, local_side_.memory.bytes.size()};
  ranges_ = {&single_range_, single_range_.size > 0 ? 1U : 0U};
}

void AccessBase::set_atomic(std::size_t offset, const Atomic& atomic) {
  atomic_ = atomic;
  atomic_offset_ = offset;
}

void AccessBase::set_secret(const Nonce& secret) { request_.secret = secret; }

Result<void> AccessBase::admit(std::uint64_t copied) {
  const auto admitted = endpoint_->quota().take(copied);
  if (!admitted)
    return admitted.error().within("cannot access memory of " + endpoint_->peer_address());
  quota_taken_ = copied;
  return {};
}

void AccessBase::begin() noexcept {
  if (const auto& refusal = endpoint_->session().refusal()) return finish(*refusal);
  if (verb_ == Verb::open) {
    const bool same_host = endpoint_->link()->shares_files();
    request_.can_map = same_host ? 1 : 0;
    request_.reach = gpu::Capabilities::of_this_process(
        same_host && endpoint_->worker().context().settings().cuda_ipc);
  }
  endpoint_->session().accesses().submit(*this);
}

void AccessBase::cancel(const Error& reason) noexcept {
  if (!verdict_) endpoint_->session().accesses().cancel(*this, reason);
}

std::uint64_t AccessBase::transfer_progress() const noexcept {
  return verdict_ ? steps() : endpoint_->session().accesses().progress_of(*this);
}

bool AccessBase::interrupt(const Error& reason) noexcept {
  return verdict_ || endpoint_->session().accesses().interrupt(*this, reason);
}

// Letting go can run the application's code, which has to wait for the ready queue.
void AccessBase::finish(const Result<void>& outcome) noexcept {
  verdict_ = outcome;
  endpoint_->loop().schedule(*this);
}

Result<void> AccessBase::wind_up() noexcept {
  endpoint_->quota().give_back(quota_taken_.value_or(0));
  endpoint_->on_room();
  if (local_side_.region && is_get_) {
    for (const Transfer& range : local_side_.ranges) {
      local_side_.region->note_local_write(
          local_side_.region->memory.subspan(range.local_offset, range.size));
    }
  }
  // A buffer that the GPU is still writing is not given back. The copy frees it.
  if (endpoint_->worker().cuda().copier().writes_to(local_side_.memory)) local_side_.memory = {};
  gpu_.reset();
  local_memory_ = {};
  local_side_.region.reset();
  remote_.reset();
  return verdict_.value_or(Result<void>());
}

void adopt_terms(RemoteState& remote, const Opened& terms) {
  Window& window = *remote.window;
  window.terms = terms;
  const auto map = [&]() -> Result<void> {
    if (window.revoked || !remote.endpoint.is_open())
      return Error(Errc::closed, "the key or the connection has ended");
    if (terms.native.exists()) return {};
    if (remote.endpoint.link()->one_sided() != nullptr && !terms.loan.exists())
      return Error(Errc::unsupported, "its owner cannot register it with the adapter");
    if (terms.loan.exists())
      return Error(Errc::unsupported,
                   "the region is on a GPU, so only accesses from GPU memory are direct");
    if (terms.loan.kind != gpu::IpcDescriptor::Kind::host_memory)
      return Error(Errc::unsupported, std::string(terms.loan.obstacle()));
    const Link& link = *remote.endpoint.link();
    if (link.shares_files() && terms.file.inode == 0)
      return Error(Errc::unsupported, "the region is not in shared memory");
    FERRY_TRY(Mapping file, link.open_peer_file(terms.file).and_then(Mapping::of));
    if (!window.attach(std::move(file)))
      return Error(Errc::protocol_error, "the peer's file is not as it said");
    return {};
  };
  if (const auto mapped = map(); !mapped) remote.why_served = mapped.error().message();
}

}  // namespace ferry::detail
