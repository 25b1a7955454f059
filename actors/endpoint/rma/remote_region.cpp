#include "ferry/remote_region.hpp"

#include "actors/endpoint/rma/access_operation.hpp"
#include "actors/worker/regions/checks.hpp"
#include "actors/worker/regions/key.hpp"

namespace ferry {
namespace {

using namespace detail;
using RemotePtr = std::shared_ptr<RemoteState>;
using Verb = RemoteAccess::Verb;

constexpr std::string_view the_remote = "the remote region";

RemoteState& of(const RemotePtr& state) noexcept { return live(state, "RemoteRegion"); }

constexpr Rights rights_for(Verb verb) noexcept {
  return verb == Verb::put ? Rights::write : Rights::read;
}

Result<void> check_rights(const Opened& terms, Rights needed) {
  if (allows(terms.rights, needed)) return {};
  return make_error(Errc::unauthorized, "the key does not allow {}",
                    allows(terms.rights, Rights::read) ? "writing" : "reading");
}

Result<void> check_atomic(const ImportedKey& key, std::size_t offset, const Atomic& atomic) {
  const Opened& terms = key.terms;
  if (!is_known(atomic)) return unknown_atomic();
  FERRY_TRY(check_rights(terms, detail::rights_for(atomic)));
  if (key.ranges.empty())
    return check_word(offset, atomic.width, terms.misalignment, terms.size, the_remote);
  FERRY_TRY(check_range(offset, atomic.width, terms.size, the_remote));
  return check_listed_word(key.ranges, terms.misalignment, offset, atomic.width);
}

Result<void> check(const ImportedKey& key, Verb verb, std::size_t offset, std::size_t size,
                   const std::optional<Signal>& signal) {
  FERRY_TRY(check_rights(key.terms, rights_for(verb)));
  FERRY_TRY(check_range(offset, size, key.terms.size, the_remote));
  return signal ? check_atomic(key, signal->offset, atomic_for(*signal)) : Result<void>();
}

/// Null unless the bytes are all in one of the key's ranges.
[[gnu::noinline]] std::byte* listed_place(const ImportedKey& key, ByteRange part) noexcept {
  if (part.size == 0) return key.memory;
  const ByteRange piece = key.ranges.first_piece(part);
  return piece.size == part.size ? key.memory + piece.offset : nullptr;
}

/// Returns the mapped address of a remote range if the caller may access it directly right now, and
/// otherwise null.
[[gnu::always_inline]] inline std::byte* direct_place(RemoteState& remote, Verb verb,
                                                      std::size_t offset,
                                                      std::size_t size) noexcept {
  EndpointState& endpoint = remote.endpoint;
  const ImportedKey& imported = *remote.imported;
  const bool may = endpoint.loop().enter() && endpoint.session().accesses().may_touch(imported) &&
                   !endpoint.session().refusal() && is_within(offset, size, imported.terms.size) &&
                   allows(imported.terms.rights, rights_for(verb));
  if (!may) return nullptr;
  return imported.ranges.empty() ? imported.memory + offset
                                 : listed_place(imported, {offset, size});
}

[[gnu::always_inline]] inline bool put_now(RemoteState& remote, std::size_t offset, Part data,
                                           const std::optional<Signal>& signal) noexcept {
  ImportedKey& imported = *remote.imported;
  std::byte* place = direct_place(remote, Verb::put, offset, data.size());
  if (place == nullptr || (signal && !check_atomic(imported, signal->offset, atomic_for(*signal))))
    return false;
  copy_bytes(place, data);
  if (signal) perform(atomic_for(*signal), imported.place_of(signal->offset));
  remote.endpoint.note_written(imported);
  return true;
}

template <class T, class E>
Future<T, E> start_single(const RemotePtr& state, Verb verb, std::size_t offset, Slice memory,
                          const std::optional<Signal>& signal, std::uint64_t copied = 0) {
  const auto valid = check(*state->imported, verb, offset, memory.bytes.size(), signal);
  auto* operation = new AccessOperation<T, E>(verb, state, {std::move(memory), {}, {}});
  if (!valid) return operation->refuse(valid.error());
  operation->set_single_range(offset);
  if (signal) operation->set_atomic(signal->offset, atomic_for(*signal));
  return operation->launch(copied);
}

template <class Payload>
auto put_owned(const RemotePtr& state, std::size_t offset, Payload data,
               const std::optional<Signal>& signal) {
  RemoteState& remote = of(state);
  const Slice& memory = Access::state(data);
  if (data.size() <= slice && !memory.via_gpu() && put_now(remote, offset, memory.bytes, signal))
    return ready_future<void, SendError<Payload>>(remote.endpoint.loop());
  return start_single<void, SendError<Payload>>(state, Verb::put, offset,
                                                std::move(Access::state(data)), signal);
}

template <class E>
Future<Buffer, E> get_owned(const RemotePtr& state, std::size_t offset, Buffer buffer) {
  RemoteState& remote = of(state);
  const std::byte* place = buffer.size() <= slice && !Access::state(buffer).via_gpu()
                               ? direct_place(remote, Verb::get, offset, buffer.size())
                               : nullptr;
  if (place == nullptr)
    return start_single<Buffer, E>(state, Verb::get, offset, std::move(Access::state(buffer)), {});
  copy_bytes(buffer.bytes().data(), {place, buffer.size()});
  return ready_future<Buffer, E>(remote.endpoint.loop(), std::move(buffer));
}

Result<void> check_batch(const ImportedKey& key, Verb verb, const Region& local,
                         std::span<const Transfer> ranges, const std::optional<Signal>& signal) {
  FERRY_TRY(check(key, verb, 0, 0, signal));
  for (const Transfer& range : ranges) {
    auto valid = check_range(range.local_offset, range.size, local.size(), "the local region");
    if (valid) valid = check_range(range.remote_offset, range.size, key.terms.size, the_remote);
    if (!valid)
      return valid.error().within(fmt::format("range {} of the batch", &range - ranges.data()));
  }
  return {};
}

AccessOperation<void>* make_batch(const RemotePtr& state, Verb verb, const Region& local,
                                  std::span<const Transfer> ranges) {
  LocalSide side{{}, live(Access::state(local), "Region").shared_from_this(), {}};
  std::ranges::copy_if(ranges, std::back_inserter(side.ranges),
                       [](const Transfer& range) { return range.size > 0; });
  return new AccessOperation<void>(verb, state, std::move(side));
}

Future<void> start_batch(const RemotePtr& state, Verb verb, const Region& local,
                         std::span<const Transfer> ranges, const std::optional<Signal>& signal) {
  const auto valid = check_batch(*of(state).imported, verb, local, ranges, signal);
  auto* operation = make_batch(state, verb, local, ranges);
  if (!valid) return operation->refuse(valid.error());
  if (signal) operation->set_atomic(signal->offset, atomic_for(*signal));
  return operation->launch();
}

Result<void> check_entries(Verb verb, std::span<const BatchEntry> entries,
                           const std::optional<Signal>& signal) {
  if (entries.empty()) return Error(Errc::invalid_argument, "a batch needs at least one entry");
  for (const BatchEntry& entry : entries) {
    const auto valid = [&]() -> Result<void> {
      if (entry.remote == nullptr || entry.local == nullptr)
        return Error(Errc::invalid_argument, "it lacks a region");
      const RemoteState& remote = of(Access::state(*entry.remote));
      if (&remote.endpoint != &of(Access::state(*entries.front().remote)).endpoint)
        return Error(Errc::invalid_argument, "its remote region is another endpoint's");
      return check_batch(*remote.imported, verb, *entry.local, entry.ranges,
                         &entry == &entries.back() ? signal : std::nullopt);
    }();
    if (!valid)
      return valid.error().within(fmt::format("entry {} of the batch", &entry - entries.data()));
  }
  return {};
}

// Each entry is an access of its own. All begin in one turn, so a mover can join them. Together
// they take one place in the send quota.
Future<void> start_entries(Verb verb, std::span<const BatchEntry> entries,
                           const std::optional<Signal>& signal) {
  if (const auto valid = check_entries(verb, entries, signal); !valid)
    return ready_future<void>(ownerless_executor(), valid.error());
  auto* last =
      new AccessOperation<void>(verb, Access::state(*entries.back().remote), {{}, {}, {}, true});
  if (const auto admitted = last->admit(0); !admitted) return last->refuse(admitted.error());
  for (const BatchEntry& entry : entries) {
    auto* part = make_batch(Access::state(*entry.remote), verb, *entry.local, entry.ranges);
    last->add_part(future_of<void, Error>(*part), *part);
  }
  if (signal) last->set_atomic(signal->offset, atomic_for(*signal));
  return last->launch_admitted();
}

}  // namespace

Future<RemoteRegion> Endpoint::open(const RegionKey& key) const {
  auto* operation = new AccessOperation<RemoteRegion>(
      Verb::open, std::make_shared<RemoteState>(live(state_, "Endpoint")));
  const auto secret = secret_of(key);
  if (!secret) return operation->refuse(secret.error());
  operation->set_secret(*secret);
  return operation->launch();
}

RemoteRegion RemoteRegion::clone() const {
  of(state_);
  return RemoteRegion(state_);
}

std::size_t RemoteRegion::size() const noexcept { return of(state_).imported->terms.size; }

Rights RemoteRegion::rights() const noexcept { return of(state_).imported->terms.rights; }

Endpoint RemoteRegion::endpoint() const { return of(state_).endpoint.handle(); }

std::optional<std::string> RemoteRegion::why_served() const { return of(state_).why_served; }

Future<void, SendError<Buffer>> RemoteRegion::put(std::size_t offset, Buffer data,
                                                  std::optional<Signal> signal) const {
  return put_owned(state_, offset, std::move(data), signal);
}

Future<void, SendError<Bytes>> RemoteRegion::put(std::size_t offset, Bytes data,
                                                 std::optional<Signal> signal) const {
  return put_owned(state_, offset, std::move(data), signal);
}

Future<void> RemoteRegion::put_copy(std::size_t offset, ByteSpan data,
                                    std::optional<Signal> signal) const {
  RemoteState& remote = of(state_);
  if (put_now(remote, offset, data.get(), signal)) [[likely]] {
    return ready_future<void>(remote.endpoint.loop());
  }
  auto copy = try_copy_of(data.get());
  if (!copy) return (new AccessOperation<void>(Verb::put, state_))->refuse(copy.error());
  return start_single<void, Error>(state_, Verb::put, offset, std::move(Access::state(*copy)),
                                   signal, data.get().size());
}

Future<Buffer> RemoteRegion::get(std::size_t offset, std::size_t size) const {
  auto buffer = check(*of(state_).imported, Verb::get, offset, size, {}).and_then([size] {
    return allocate_for_overwrite(size);
  });
  if (!buffer) return ready_future<Buffer>(state_->endpoint.loop(), buffer.error());
  return get_owned<Error>(state_, offset, std::move(*buffer));
}

Future<Buffer, RecvError> RemoteRegion::get_into(std::size_t offset, Buffer buffer) const {
  return get_owned<RecvError>(state_, offset, std::move(buffer));
}

Future<void> RemoteRegion::put_batch(const Region& source, std::span<const Transfer> ranges,
                                     std::optional<Signal> signal) const {
  return start_batch(state_, Verb::put, source, ranges, signal);
}

Future<void> RemoteRegion::get_batch(const Region& target, std::span<const Transfer> ranges,
                                     std::optional<Signal> signal) const {
  return start_batch(state_, Verb::get, target, ranges, signal);
}

Future<void> put_batch(std::span<const BatchEntry> entries, std::optional<Signal> signal) {
  return start_entries(Verb::put, entries, signal);
}

Future<void> get_batch(std::span<const BatchEntry> entries, std::optional<Signal> signal) {
  return start_entries(Verb::get, entries, signal);
}

template <class T>
Future<T> RemoteRegion::apply(std::size_t offset, const Atomic& atomic) const {
  RemoteState& remote = of(state_);
  const auto valid = check_atomic(*remote.imported, offset, atomic);
  if (std::byte* place = valid ? direct_place(remote, Verb::put, offset, atomic.width) : nullptr) {
    const std::uint64_t before = perform(atomic, place);
    remote.endpoint.note_written(*remote.imported);
    return ready_future<T>(remote.endpoint.loop(), static_cast<T>(before));
  }
  auto* operation = new AccessOperation<T>(Verb::atomic, state_);
  operation->set_atomic(offset, atomic);
  return valid ? operation->launch() : operation->refuse(valid.error());
}

template Future<int> RemoteRegion::apply(std::size_t, const Atomic&) const;
template Future<unsigned> RemoteRegion::apply(std::size_t, const Atomic&) const;
template Future<long> RemoteRegion::apply(std::size_t, const Atomic&) const;
template Future<unsigned long> RemoteRegion::apply(std::size_t, const Atomic&) const;
template Future<long long> RemoteRegion::apply(std::size_t, const Atomic&) const;
template Future<unsigned long long> RemoteRegion::apply(std::size_t, const Atomic&) const;

}  // namespace ferry
