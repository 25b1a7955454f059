#include "protocol/rma/answers.hpp"

namespace ferry::detail {

void Answers::add_done() noexcept {
  if (told_ < ended_) queue_.push_back({FrameKind::done, told_ = ended_, lands_at_});
}

Answers::Answer& Answers::add(FrameKind kind, std::uint64_t word) noexcept {
  add_done();
  return queue_.emplace_back(Answer{kind, word, lands_at_});
}

void Answers::add_frame(FrameKind kind, std::uint64_t word, Buffer body) noexcept {
  add(kind, word).body = std::move(body);
}

void Answers::add_get(std::shared_ptr<IssuedKey> key, ByteRange part) noexcept {
  Answer& answer = add(FrameKind::got, 0);
  answer.key = std::move(key);
  answer.rest = part;
}

void Answers::add_range_list(std::shared_ptr<IssuedKey> key) noexcept {
  Answer& answer = add(FrameKind::got, got_ranges);
  answer.unlisted = key->ranges.ranges();
  answer.key = std::move(key);
}

void Answers::add_atomic(std::shared_ptr<IssuedKey> key, std::span<std::byte> word,
                         const Atomic& atomic) noexcept {
  Answer& answer = add(FrameKind::atomic, 0);
  answer.key = std::move(key);
  answer.memory = word;
  answer.atomic = atomic;
}

void Answers::advance() noexcept {
  if (queue_.empty() && told_ == ended_) return;
  wire_.link().gather();
  if (const Staging* staging = movers_.staging_if_used()) {
    read_ahead();
    if (lands_at_ > staging->landed()) add_done();
  }
  for (std::size_t allowance = slice; !queue_.empty(); queue_.pop_front()) {
    if (!send(queue_.front(), allowance)) return;
  }
  if (told_ < ended_ && wire_.try_send(make_head(FrameKind::done, ended_))) told_ = ended_;
}

// False if some of it has to wait.
bool Answers::send(Answer& answer, std::size_t& allowance) noexcept {
  if (answer.lands_at > 0 && answer.lands_at > movers_.staging().landed()) return false;
  if (answer.kind == FrameKind::atomic) {
    if (!apply_atomic(answer, allowance)) return false;
    std::exchange(answer.key, nullptr)->region->on_written(answer.memory);
    if (answer.atomic.op == Atomic::signal) return true;
    answer.kind = FrameKind::got;
    answer.body = Buffer::copy_of(bytes_of(answer.before));
  }
  if (!answer.key) {
    return wire_.try_send(make_head(answer.kind, answer.word, answer.body.size()),
                          answer.body.bytes());
  }
  if (answer.word == got_ranges) return send_range_list(answer, allowance);
  while (answer.rest.size > 0) {
    if (allowance == 0) {
      wire_.request_turn();
      return false;
    }
    const Part ready = next_bytes(answer);
    const Part part =
        ready.first(std::min({ready.size(), wire_.link().chunk_size(), largest_memory_frame}));
    if (part.empty() || !wire_.try_send(make_head(FrameKind::got, 0, part.size()), part))
      return false;
    if (answer.reader) answer.reader->consume(part.size());
    answer.rest = {answer.rest.offset + part.size(), answer.rest.size - part.size()};
    spend(allowance, std::max(part.size(), range_overhead));
  }
  return true;
}

bool Answers::send_range_list(Answer& answer, std::size_t& allowance) noexcept {
  while (!answer.unlisted.empty()) {
    if (allowance == 0) {
      wire_.request_turn();
      return false;
    }
    const std::size_t count = std::min(answer.unlisted.size(), ranges_per_frame);
    const Part body = std::as_bytes(answer.unlisted.first(count));
    if (!wire_.try_send(make_head(FrameKind::got, got_ranges, body.size()), body)) return false;
    answer.unlisted = answer.unlisted.subspan(count);
    spend(allowance, body.size());
  }
  return true;
}

// False if it is still under way.
bool Answers::apply_atomic(Answer& answer, std::size_t& allowance) noexcept {
  ServedRegion& region = *answer.key->region;
  if (!region.is_on_device()) {
    answer.before = perform(answer.atomic, answer.memory.data());
    return true;
  }
  if (!answer.update) {
    answer.update = movers_.staging().update({region.device_memory(answer.memory), answer.atomic,
                                              region.word_lock, answer.key, answer.before});
  }
  const auto step = answer.update->advance(allowance);
  if (!step) wire_.fail(step.error());
  if (!step || *step != Move::Step::done) return false;
  answer.update.reset();
  return true;
}

// So that the ranges of a batch do not each wait for the device in turn.
void Answers::read_ahead() noexcept {
  constexpr std::size_t most_bytes = std::size_t{4} << 20;
  std::size_t bytes = 0;
  for (Answer& answer : queue_) {
    if (bytes >= most_bytes || answer.kind == FrameKind::atomic) return;
    if (answer.rest.size > 0) next_bytes(answer);
    bytes += std::max(answer.rest.size, largest_inline_body);
  }
}

// Empty if they have not left device memory yet.
Part Answers::next_bytes(Answer& answer) noexcept {
  const IssuedKey& key = *answer.key;
  if (!key.region->is_on_device()) return key.first_piece(answer.rest);
  if (!answer.reader) {
    std::vector<Transfer> pieces;
    key.ranges.for_each_piece(answer.rest, [&pieces](ByteRange piece, std::size_t before) {
      pieces.push_back({piece.offset, before, piece.size});
    });
    answer.reader = movers_.staging().read(key.region->device_memory(key.memory), pieces);
  }
  const auto ready = answer.reader->peek();
  if (!ready) wire_.fail(ready.error());
  return ready ? *ready : Part();
}

}  // namespace ferry::detail
