#include "protocol/collective/summary.hpp"

#include <algorithm>

#include "core/diagnostics/error.hpp"
#include "core/diagnostics/text.hpp"
#include "core/memory/buffer.hpp"
#include "core/memory/fields.hpp"
#include "protocol/collective/reductions.hpp"

namespace ferry::detail {
namespace {

using SummaryData = Summary::Data;

/// In the data of an `all_to_all`, each part is this, its shape and its bytes.
struct PartHead {
  std::int32_t from;
  std::int32_t to;
  std::uint32_t size;
  ElementType type;
  std::uint8_t dimensions;
  std::uint16_t reserved;
};

Error malformed_summary() { return {Errc::protocol_error, "a collective's message is malformed"}; }

SummaryData data_in(std::string_view text) noexcept { return std::as_bytes(std::span(text)); }

Shape shape_in(SummaryData bytes, std::size_t dimensions) {
  Shape shape(dimensions);
  copy_bytes(reinterpret_cast<std::byte*>(shape.data()),
             bytes.first(dimensions * sizeof(std::int64_t)));
  return shape;
}

/// Calls `visit(head, bytes)` for each part, with all of its bytes from the head on.
template <class Visit>
Result<void> for_each_part(SummaryData data, Visit visit) {
  while (!data.empty()) {
    PartHead head{};
    if (data.size() < sizeof head) return malformed_summary();
    std::memcpy(&head, data.data(), sizeof head);
    const std::size_t size = sizeof head + head.dimensions * sizeof(std::int64_t) + head.size;
    if (data.size() < size) return malformed_summary();
    visit(head, data.first(size));
    data = data.subspan(size);
  }
  return {};
}

/// Appends to a buffer that has room.
struct Appender {
  void add(SummaryData data) noexcept {
    copy_bytes(next, data);
    next += data.size();
  }

  std::byte* next;
};

}  // namespace

Result<void> Summary::assign(const Head& head, Data shape, Data first, Data second) {
  FERRY_TRY(Buffer message,
            allocate_for_overwrite(sizeof head + shape.size() + first.size() + second.size()));
  Appender out{message.bytes().data()};
  for (const Data piece : {bytes_of(head), shape, first, second}) out.add(piece);
  head_ = head;
  message_ = std::move(message);
  return {};
}

Result<void> Summary::start(int rank, Signature signature, std::span<const std::int64_t> shape,
                            std::optional<Data> data) {
  signature.dimensions = static_cast<std::uint8_t>(shape.size());
  return assign({signature, rank, data ? State::with_data : State::without_data},
                std::as_bytes(shape), data.value_or(Data()));
}

Result<void> Summary::start_with_any_shape(int rank, Signature signature, bool takes_data) {
  return assign({signature, rank, takes_data ? State::with_data : State::without_data, 1}, {}, {});
}

Result<void> Summary::start_with_parts(int rank, Signature signature,
                                       const std::vector<AddressedPart>& parts) {
  std::string data;
  for (const AddressedPart& part : parts) {
    append_field(data, PartHead{part.from, part.to, static_cast<std::uint32_t>(part.data.size()),
                                part.type, static_cast<std::uint8_t>(part.shape.size()), 0});
    for (const std::int64_t length : part.shape) append_field(data, length);
    data.append(reinterpret_cast<const char*>(part.data.data()), part.data.size());
  }
  return start(rank, signature, {}, data_in(data));
}

Result<void> Summary::start_with_failure(int rank, const Error& error) {
  return assign({{}, rank, State::failed}, {}, data_in(pack(error.code(), error.message())));
}

Result<void> Summary::start_from(Data message) {
  Head head;
  std::memcpy(&head, message.data(), sizeof head);
  head.signature = head_.signature;
  head.state = State::with_data;
  return assign(head, {}, message.subspan(sizeof head));
}

void Summary::set_shares_memory() noexcept {
  head_.shares_memory = 1;
  std::memcpy(message_.bytes().data(), &head_, sizeof head_);
}

std::optional<Error> Summary::failure() const {
  if (head_.state != State::failed) return std::nullopt;
  Errc code{};
  std::string sentence;
  if (!unpack(message_.text().substr(data_offset(head_)), code, sentence))
    return malformed_summary();
  return Error(code, printable(sentence));
}

CollectiveCall Summary::call_in(const Head& head, Data message) {
  return {head.example_rank, head.signature,
          shape_in(message.subspan(sizeof head), head.signature.dimensions), head.any_shape != 0};
}

Result<void> Summary::merge(int rank, const Butterfly::Round& round, Buffer message) {
  const Data theirs = message.bytes();
  Head other;
  if (theirs.size() < sizeof other) return malformed_summary();
  std::memcpy(&other, theirs.data(), sizeof other);
  if (theirs.size() < data_offset(other) || other.state < State::with_data ||
      other.state > State::failed)
    return malformed_summary();

  const bool is_lower = round.peer < rank;
  // Of two failures, the lower ranks' is kept, so that every rank ends with the same one.
  if (round.covers(rank) ||
      (other.state == State::failed && (is_lower || head_.state != State::failed))) {
    head_ = other;
    message_ = std::move(message);
    return {};
  }
  if (head_.state == State::failed) return {};

  const Signature& own = head_.signature;
  const Signature& its = other.signature;
  const std::size_t shape_size = data_offset(head_) - sizeof head_;
  const bool agree = head_.any_shape != 0 || other.any_shape != 0
                         ? own.kind == its.kind && own.root == its.root &&
                               (own.type == untyped) == (its.type == untyped)
                         : own == its && std::memcmp(bytes().data() + sizeof head_,
                                                     theirs.data() + sizeof other, shape_size) == 0;
  if (agree) return combine(other, std::move(message), is_lower);
  const CollectiveCall mine = call();
  const CollectiveCall peers = call_in(other, theirs);
  return start_with_failure(rank, is_lower ? mismatch(peers, mine) : mismatch(mine, peers));
}

Result<void> Summary::combine(const Head& other, Buffer message, bool other_is_lower) {
  // Both ranks of a round compute the same thing from here on, so both get the same bits.
  Head higher = other;
  if (other_is_lower) {
    std::swap(head_, higher);
    std::swap(message_, message);
  }
  const Data higher_data = Data(message.bytes()).subspan(data_offset(higher));
  const bool with_data = has_data() && higher.state == State::with_data;
  if (with_data && reduces(head_.signature.kind)) {
    const Reducer reduce = reducer_for(head_.signature.type, head_.signature.reduction);
    if (reduce == nullptr || data().size() != higher_data.size() ||
        data().size() % size_of(head_.signature.type) != 0)
      return malformed_summary();
    reduce(message_.bytes().data() + data_offset(head_), higher_data.data(), higher_data.size());
    return {};
  }
  const bool higher_has_shape = head_.any_shape != 0 && higher.any_shape == 0;
  if (with_data && higher_data.empty() && !higher_has_shape) return {};

  Head head = higher_has_shape ? higher : head_;
  head.state = with_data ? State::with_data : State::without_data;
  head.shares_memory = head_.shares_memory & higher.shares_memory;
  const Data shape =
      (higher_has_shape ? message.bytes() : bytes()).first(data_offset(head)).subspan(sizeof head);
  return with_data ? assign(head, shape, data(), higher_data) : assign(head, shape, {});
}

Result<SummaryData> Summary::take_parts_for(const Butterfly& butterfly,
                                            const Butterfly::Round& round) {
  FERRY_TRY(outgoing_, allocate_for_overwrite(message_.size()));
  const std::span<std::byte> own = message_.bytes();
  Appender leaving{outgoing_.bytes().data()};
  leaving.add(own.first(data_offset(head_)));
  std::size_t kept = data_offset(head_);
  FERRY_TRY(for_each_part(data(), [&](const PartHead& head, Data part) {
    if (butterfly.forwards(round, head.to)) return leaving.add(part);
    std::memmove(own.data() + kept, part.data(), part.size());
    kept += part.size();
  }));
  message_ = shrink(std::move(message_), kept);
  return Data(outgoing_.bytes().data(), leaving.next);
}

Result<std::vector<Summary::AddressedPart>> Summary::parts() const {
  std::vector<AddressedPart> all;
  FERRY_TRY(for_each_part(data(), [&all](const PartHead& head, Data part) {
    all.push_back({head.from, head.to, head.type,
                   shape_in(part.subspan(sizeof head), head.dimensions), part.last(head.size)});
  }));
  return all;
}

}  // namespace ferry::detail
