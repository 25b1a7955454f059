#include "actors/endpoint/rma/access_operation.hpp"

namespace ferry::detail {

AccessBase::AccessBase(Verb verb, std::shared_ptr<RemoteState> remote, LocalSide local)
    : RemoteAccess(verb, *remote->imported),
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
    const Slice& memory = region ? region->slice() : local_side_.memory;
    if (!memory.bytes.empty() && (!region || !ranges_.empty())) local_memory_ = memory;
    if (local_memory_.via_gpu()) {
      hold_ = region;
      events_ = gpu::events_of(memory);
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

void AccessBase::add_part(Future<void> future, AccessBase& part) {
  closes_batch_ = true;
  part.is_part_ = true;
  parts_.push_back({std::move(future), &part});
}

Result<void> AccessBase::outcome_of_batch() const {
  for (const BatchPart& part : parts_) {
    if (const auto& result = part.access->result_; result && !*result)
      return result->error().within(fmt::format("entry {} of the batch", &part - parts_.data()));
  }
  return {};
}

Result<void> AccessBase::admit(std::uint64_t copied) {
  const auto admitted = endpoint_->quota().take(copied);
  if (!admitted)
    return admitted.error().within("cannot access memory of " + endpoint_->peer_address());
  quota_taken_ = copied;
  return {};
}

void AccessBase::begin() noexcept {
  for (const BatchPart& part : parts_) part.access->begin();
  if (const auto& refusal = endpoint_->session().refusal()) return finish(*refusal);
  if (verb_ == Verb::open) {
    const bool same_host = endpoint_->link()->shares_files();
    request_.can_map = same_host ? 1 : 0;
    request_.capabilities =
        gpu::own_capabilities(same_host && endpoint_->worker().context().settings().cuda_ipc);
  }
  endpoint_->session().accesses().submit(*this);
}

void AccessBase::cancel(const Error& reason) noexcept {
  if (!result_) endpoint_->session().accesses().cancel(*this, reason);
}

std::uint64_t AccessBase::transfer_progress() const noexcept {
  std::uint64_t sum = result_ ? steps() : endpoint_->session().accesses().progress_of(*this);
  for (const BatchPart& part : parts_) sum += part.access->transfer_progress();
  return sum;
}

bool AccessBase::interrupt(const Error& reason) noexcept {
  return result_ || endpoint_->session().accesses().interrupt(*this, reason);
}

// The access ends from the ready queue, because releasing its memory can run application code.
void AccessBase::finish(const Result<void>& outcome) noexcept {
  result_ = outcome;
  endpoint_->loop().schedule(*this);
}

Result<void> AccessBase::wind_up() noexcept {
  if (!is_part_) endpoint_->quota().give_back(quota_taken_.value_or(0));
  endpoint_->on_room();
  // This access reports the parts that have ended. Those that go on count as dropped.
  for (BatchPart& part : std::exchange(parts_, {})) {
    if (part.future.ready()) static_cast<void>(part.future.wait());
  }
  if (local_side_.region && is_get_) {
    for (const Transfer& range : local_side_.ranges) {
      local_side_.region->note_local_write(
          local_side_.region->memory.subspan(range.local_offset, range.size));
    }
  }
  // If the GPU is still writing the buffer, do not return it to the caller. The GPU copy holds a
  // reference, and frees the buffer when it ends.
  const bool may_be_written = is_get_ && !local_side_.region && !(result_ && *result_);
  if (may_be_written && endpoint_->worker().cuda().copier().writes_to(local_side_.memory))
    local_side_.memory = {};
  hold_.reset();
  local_memory_ = {};
  local_side_.region.reset();
  remote_.reset();
  return result_.value_or(Result<void>());
}

void adopt_terms(RemoteState& remote, const Opened& terms) {
  ImportedKey& imported = *remote.imported;
  imported.terms = terms;
  if (imported.revoked || !remote.endpoint.is_open()) {
    remote.why_served = "the key or the connection has ended";
  } else if (const auto direct = remote.endpoint.session().movers().import_region(imported);
             !direct) {
    remote.why_served = direct.error().message();
  }
}

}  // namespace ferry::detail
