#pragma once

#include <optional>
#include <vector>

#include "protocol/collective/butterfly.hpp"
#include "protocol/collective/signature.hpp"

namespace ferry::detail {

/// What one rank has heard about a collective: the call that some consecutive ranks have in common,
/// or else the first thing that is wrong with their calls. If every one of them has little data,
/// the summary holds that too, reduced or joined as the collective requires.
///
/// Every collective begins by merging summaries along a `Butterfly`. That pattern is the same
/// whatever the ranks have called, so a mismatch is found and never waited for. Afterwards all
/// ranks have the same outcome, and a small collective is complete.
class Summary {
 public:
  using Data = std::span<const std::byte>;

  enum class State : std::uint8_t { with_data = 1, without_data, failed };

  /// A message is this, the shape, and then the data. A failed one has an error for its data.
  struct Head {
    Signature signature;
    std::int32_t example_rank = 0;  ///< A rank that has made this call, to name in errors.
    State state{};
    std::uint8_t any_shape = 0;
    std::uint8_t shares_memory = 0;
    std::uint8_t reserved = 0;
  };

  /// One of the parts of an `all_to_all`. A buffer is a tensor of bytes with one dimension.
  struct AddressedPart {
    int from = 0;
    int to = 0;
    ElementType type{};
    Shape shape;
    Data data;
  };

  /// The most bytes that a rank puts into a summary, if its data has `parts` parts in all.
  static constexpr std::size_t capacity(std::size_t parts) noexcept {
    return std::max<std::size_t>(std::size_t{8} << 10, 256 * parts);
  }

  // Each of these four makes it the summary of one rank. They fail only for lack of memory.

  /// With no `data`, the collective moves all ranks' data afterwards.
  Result<void> start(int rank, Signature signature, std::span<const std::int64_t> shape,
                     std::optional<Data> data);
  /// For a rank that has no data, and accepts the root's type and shape.
  Result<void> start_with_any_shape(int rank, Signature signature, bool takes_data);
  Result<void> start_with_parts(int rank, Signature signature,
                                const std::vector<AddressedPart>& parts);
  /// For a rank whose own arguments are wrong.
  Result<void> start_with_failure(int rank, const Error& error);

  /// After `start`: takes over from the `SmallReduction` of the same call, whose message this is.
  Result<void> start_from(Data message);

  /// Says that this rank reaches all of its peers through shared memory. Only right after a start.
  void set_shares_memory() noexcept;

  /// The message for the peer of `round`. It is valid until the next call of any function here.
  Result<Data> message_for(const Butterfly& butterfly, const Butterfly::Round& round) {
    if (!has_data() || head_.signature.kind != CollectiveKind::all_to_all) return Data(bytes());
    return take_parts_for(butterfly, round);
  }

  /// Adds what the peer of `round` has sent. An error means that the message is malformed, or that
  /// memory has run out; a mismatch is no error here, but becomes the summary's `failure`.
  Result<void> merge(int rank, const Butterfly::Round& round, Buffer message);

  [[nodiscard]] std::optional<Error> failure() const;
  [[nodiscard]] bool has_data() const noexcept { return head_.state == State::with_data; }
  /// Whether every rank has said so. Only for a summary without data.
  [[nodiscard]] bool shares_memory() const noexcept { return head_.shares_memory != 0; }

  /// For reductions, the result. For the gathers, the parts in rank order. For `broadcast` and
  /// `scatter`, the root's data. It may have any size if a peer has broken the protocol.
  [[nodiscard]] Data data() const noexcept { return bytes().subspan(data_offset(head_)); }

  /// For `all_to_all`: the parts that are at this rank now.
  [[nodiscard]] Result<std::vector<AddressedPart>> parts() const;

  [[nodiscard]] CollectiveCall call() const { return call_in(head_, bytes()); }

 private:
  static std::size_t data_offset(const Head& head) noexcept {
    return sizeof head + head.signature.dimensions * sizeof(std::int64_t);
  }
  static CollectiveCall call_in(const Head& head, Data message);

  [[nodiscard]] Data bytes() const noexcept { return Access::state(message_).bytes; }
  Result<void> assign(const Head& head, Data shape, Data first, Data second = {});
  Result<void> combine(const Head& other, Buffer message, bool other_is_lower);
  Result<Data> take_parts_for(const Butterfly& butterfly, const Butterfly::Round& round);

  Head head_;  ///< A copy of the start of `message_`.
  Buffer message_;
  Buffer outgoing_;
};

}  // namespace ferry::detail
