#pragma once

#include <memory>
#include <optional>

#include "ferry/endpoint.hpp"
#include "ferry/region.hpp"

namespace ferry {
namespace detail {
class RemoteState;
}

/// The part of a peer's region that a key grants, from `Endpoint::open`. Offsets count from the
/// start of that part. It keeps its endpoint open, and every call works from any thread.
///
/// An access is done when it has taken effect. Accesses that are under way together are unordered,
/// unless a `fence` stands between them. A range out of bounds or a word that is not aligned is
/// `invalid_argument`, and missing rights or a revoked key `unauthorized`; then no byte is touched.
///
/// An access can be cancelled until it has begun, and a single get until its first byte is back. A
/// timeout also ends an access that has stopped making progress. Such a write can still take
/// effect, in part or whole, until a `flush` has succeeded, but its signal is added only after all
/// of its data. A dropped put or atomic goes on, and its failure is reported by `flush` and
/// `close`.
class RemoteRegion {
 public:
  RemoteRegion(RemoteRegion&&) noexcept = default;
  RemoteRegion& operator=(RemoteRegion&&) noexcept = default;

  [[nodiscard]] RemoteRegion clone() const;
  [[nodiscard]] std::size_t size() const noexcept;
  [[nodiscard]] Rights rights() const noexcept;
  [[nodiscard]] Endpoint endpoint() const;

  /// The reason why accesses are carried out by the peer's worker. Empty if they are not: they are
  /// then direct loads and stores, or the work of an RDMA adapter.
  [[nodiscard]] std::optional<std::string> why_served() const;

  Future<void, SendError<Buffer>> put(std::size_t offset, Buffer data,
                                      std::optional<Signal> signal = {}) const;
  Future<void, SendError<Bytes>> put(std::size_t offset, Bytes data,
                                     std::optional<Signal> signal = {}) const;

  /// Like `put`, but `data` may be reused as soon as the call returns.
  Future<void> put_copy(std::size_t offset, ByteSpan data, std::optional<Signal> signal = {}) const;

  /// Reads `size` bytes into a new buffer, or as many as fill `buffer`.
  Future<Buffer> get(std::size_t offset, std::size_t size) const;
  Future<Buffer, RecvError> get_into(std::size_t offset, Buffer buffer) const;

  /// Moves any number of ranges from or to a local region. All are checked before the first moves.
  Future<void> put_batch(const Region& source, std::span<const Transfer> ranges,
                         std::optional<Signal> signal = {}) const;
  Future<void> get_batch(const Region& target, std::span<const Transfer> ranges,
                         std::optional<Signal> signal = {}) const;

  /// These give the word's old value. Name its type, as in `atomic<std::uint64_t>`.
  template <AtomicWord T>
  Future<T> atomic(std::size_t offset, AtomicOp op, std::type_identity_t<T> operand) const {
    // The numbers past `swap` are the wire's own, so they are refused like any unknown one.
    return apply<T>(offset, detail::Atomic::of(op <= AtomicOp::swap ? op : AtomicOp(), operand));
  }
  template <AtomicWord T>
  Future<T> compare_swap(std::size_t offset, std::type_identity_t<T> expected,
                         std::type_identity_t<T> desired) const {
    return apply<T>(offset, detail::Atomic::of(detail::Atomic::compare_swap, desired, expected));
  }

 private:
  friend detail::Access;

  explicit RemoteRegion(std::shared_ptr<detail::RemoteState> state) noexcept
      : state_(std::move(state)) {}

  /// Instantiated in the library for each integer type from `int` up.
  template <class T>
  Future<T> apply(std::size_t offset, const detail::Atomic& atomic) const;

  std::shared_ptr<detail::RemoteState> state_;
};

/// The ranges to move between one pair of regions, such as one layer of a KV cache.
struct BatchEntry {
  const RemoteRegion* remote = nullptr;
  const Region* local = nullptr;
  std::span<const Transfer> ranges;
};

/// Batches over several pairs of regions, whose remote ones belong to one endpoint. All entries are
/// checked before the first moves. The signal is in the last entry's remote region, and is added
/// only if every entry has succeeded. Such a batch cannot be cancelled.
Future<void> put_batch(std::span<const BatchEntry> entries, std::optional<Signal> signal = {});
Future<void> get_batch(std::span<const BatchEntry> entries, std::optional<Signal> signal = {});

}  // namespace ferry
