#include "actors/endpoint/messages/stream_reader.hpp"

#include <algorithm>

#include "actors/endpoint/state.hpp"

namespace ferry::detail {

StreamReader::StreamReader(EndpointState& endpoint) noexcept
    : Receive(Form::allocate, Spaces::into(Space::stream, any_tag), {}), endpoint_(endpoint) {}

void StreamReader::add(Reading& reading) noexcept {
  readings_.push_back(reading);
  resume();
}

void StreamReader::resume() noexcept { endpoint_.loop().schedule(*this); }

void StreamReader::run() noexcept {
  const auto alive = endpoint_.weak_from_this().lock();
  while (Reading* reading = readings_.front()) {
    while (available_ < reading->most && !receiving_ && !ended_) {
      receiving_ = true;
      endpoint_.worker().mailbox().post(*this, &endpoint_.source());
      // The post may have scheduled this job again. Take it out of the ready queue, because
      // finishing a read can release the endpoint and so destroy this reader.
      Job::unlink();
    }
    if (available_ < reading->least && !ended_) return;
    reading->unlink();
    reading->serve(*this);
  }
}

void StreamReader::finish(Tag tag, Buffer& data) noexcept {
  if (endpoint_.source().stream_lost_before(envelope_)) {
    return fail(endpoint_.session().refusal().value_or(
        Error(Errc::out_of_memory, "a part of the stream was lost")));
  }
  receiving_ = false;
  ended_ = tag == stream_end;
  available_ += data.size();
  const std::uint64_t position = std::exchange(end_, end_ + data.size());
  if (!data.empty()) arrived_.push_back({position, std::move(data)});
  resume();
}

void StreamReader::fail(const Error& error) noexcept {
  receiving_ = false;
  ended_ = true;
  failure_ = error;
  resume();
}

Buffer StreamReader::take() noexcept {
  if (arrived_.empty()) return {};
  Buffer first = std::move(arrived_.front().bytes);
  arrived_.pop_front();
  available_ -= first.size();
  return first;
}

std::size_t StreamReader::copy_to(std::span<std::byte> target) noexcept {
  std::size_t copied = 0;
  while (copied < target.size() && !arrived_.empty()) {
    std::span<std::byte>& first = Access::state(arrived_.front().bytes).bytes;
    const std::size_t size = std::min(first.size(), target.size() - copied);
    copy_bytes(target.data() + copied, first.first(size));
    copied += size;
    arrived_.front().position += size;
    first = first.subspan(size);
    if (first.empty()) arrived_.pop_front();
  }
  available_ -= copied;
  return copied;
}

void StreamReader::put_back(std::uint64_t position, Buffer bytes) noexcept {
  available_ += bytes.size();
  const auto later = std::ranges::upper_bound(arrived_, position, {}, &Piece::position);
  if (!bytes.empty()) arrived_.insert(later, {position, std::move(bytes)});
  resume();
}

}  // namespace ferry::detail
