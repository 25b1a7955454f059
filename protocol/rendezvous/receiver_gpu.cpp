// The part of a receiver that fetches a payload into GPU memory.

#include "protocol/rendezvous/announced.hpp"

namespace ferry::detail {

// Nothing is asked for before the target's marks have passed, so no data has to wait for them.
void Receiver::fetch_to_gpu(Announced& message) noexcept {
  gpu::Peer& peer = host_.gpu();
  message.gpu_step = std::make_unique<Announced::GpuStep>();
  message.gpu_step->kind = Announced::GpuStep::Kind::marks;
  message.gpu_step->copy =
      peer.copier.when_passed(gpu::events_of(message.device_target()), peer.signal);
  on_gpu_.push_back(message);
  host_.request_turn();
}

void Receiver::on_chunk_for_gpu(Announced& message, Part body) noexcept {
  gpu::Peer& peer = host_.gpu();
  peer.loader().write(message.device_target(), message.moved, body);
  peer.count_staged(body.size());
  message.moved += body.size();
  note_progress(message.number);
  if (message.moved < message.target().size()) return;
  message.in_chunks = false;
  message.gpu_step = std::make_unique<Announced::GpuStep>();
  message.gpu_step->kind = Announced::GpuStep::Kind::loader;
  message.gpu_step->count = peer.loader().taken();
  on_gpu_.push_back(message);
  host_.request_turn();
}

bool Receiver::on_lend(std::uint64_t number, Part body) noexcept {
  Lending lending{};
  Announced* message = expecting(make_head(FrameKind::chunk, number));
  if (message == nullptr || !message->device_target().storage || !read_body(body, lending) ||
      lending.size == 0 || lending.size > message->target().size() - message->moved)
    return false;
  gpu::Peer& peer = host_.gpu();
  const Slice& target = message->device_target();
  auto source = peer.borrow_for_message(lending.loan, lending.size, gpu::place_of(target));
  if (!source) {
    peer.count_staged(0, source.error().message());
    wire_.send_control(FrameKind::copied, number, bytes_of(std::uint8_t{0}));
    return true;
  }
  peer.count(lending.loan, lending.size);
  mailbox_.firm_up(*message);
  message->in_chunks = false;
  message->gpu_step = std::make_unique<Announced::GpuStep>();
  message->gpu_step->kind = Announced::GpuStep::Kind::loan;
  message->gpu_step->count = lending.size;
  message->gpu_step->copy = peer.copier.start(
      {target, std::move(*source), {{message->moved, 0, lending.size}}, {}}, peer.signal);
  on_gpu_.push_back(*message);
  host_.request_turn();
  return true;
}

bool Receiver::is_landing() const noexcept {
  for (const Announced* each = on_gpu_.front(); each != nullptr; each = on_gpu_.after(*each)) {
    if (each->gpu_step->kind == Announced::GpuStep::Kind::loader) return true;
  }
  return false;
}

void Receiver::follow_gpu() noexcept {
  gpu::Peer& peer = host_.gpu();
  for (Announced* next = on_gpu_.front(); next != nullptr;) {
    Announced& message = *std::exchange(next, on_gpu_.after(*next));
    const Announced::GpuStep& step = *message.gpu_step;
    const Result<bool> done = step.copy ? step.copy.poll() : peer.loader().landed() >= step.count;
    if (!done) return peer.fail(done.error());
    if (*done) finish_gpu_step(message);
  }
}

void Receiver::finish_gpu_step(Announced& message) noexcept {
  List<Announced>::remove(message);
  const auto step = std::move(message.gpu_step);
  note_progress(message.number);
  if (step->kind == Announced::GpuStep::Kind::loader) return land(message);
  if (step->kind == Announced::GpuStep::Kind::marks) return request_chunks(message);
  message.in_chunks = true;
  message.moved += step->count;
  wire_.send_control(FrameKind::copied, message.number, bytes_of(std::uint8_t{1}));
}

}  // namespace ferry::detail
