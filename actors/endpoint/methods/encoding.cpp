// A `Bytes` is encoded as twice its size and then its contents, or as twice its size plus one if it
// is the message's attachment.

#include "core/diagnostics/error.hpp"
#include "core/memory/buffer.hpp"
#include "ferry/detail/coding.hpp"
#include "ferry/limits.hpp"

namespace ferry::detail::typed {
namespace {

/// Copying less than this is quicker than sending it apart.
constexpr std::size_t smallest_attachment = std::size_t{4} << 10;

Error not_attachable() {
  return make_error(Errc::invalid_argument,
                    "GPU memory must be a message's only large Bytes, and the other fields must "
                    "have at most {} bytes",
                    max_header_size);
}

}  // namespace

void Encoder::grow(std::size_t more) {
  const std::size_t used = written().size();
  auto larger = allocate_for_overwrite(std::max(2 * used, used + more + small_.size()));
  if (!larger) throw std::bad_alloc();
  copy_bytes(larger->bytes().data(), written());
  large_ = std::move(*larger);
  begin_ = large_.bytes().data();
  next_ = begin_ + used;
  end_ = begin_ + large_.size();
}

void Encoder::put_bytes(const Bytes& bytes) {
  const bool on_gpu = Access::state(bytes).via_gpu() && !bytes.empty();
  if (attachment_.empty() && (on_gpu || bytes.size() >= smallest_attachment)) {
    attachment_ = bytes;
    attachment_at_ = written().size();
    return put_number(2 * bytes.size() + 1);
  }
  if (on_gpu) return fail(not_attachable());
  put_number(2 * bytes.size());
  put(bytes.data(), bytes.size());
}

// If the rest is too large for a header, the attachment is copied into its place after all.
void Encoder::place_attachment() {
  if (written().size() <= max_header_size) return;
  if (Access::state(attachment_).via_gpu()) return fail(not_attachable());
  const Bytes attachment = std::exchange(attachment_, {});
  grow(attachment.size());
  std::byte* place = begin_ + attachment_at_;
  *place &= ~std::byte{1};
  while (*place++ >= std::byte{0x80}) {
  }
  std::memmove(place + attachment.size(), place, static_cast<std::size_t>(next_ - place));
  copy_bytes(place, attachment.bytes());
  next_ += attachment.size();
}

void Encoder::fail_with_exception() noexcept {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    fail({Errc::out_of_memory, "there is no memory to encode it"});
  } catch (...) {
    fail(current_exception_error("encoding"));
  }
}

bool Decoder::take_bytes(Bytes& bytes) noexcept {
  std::uint64_t number = 0;
  if (!take_number(number)) return false;
  const std::uint64_t size = number / 2;
  if (number % 2 == 1) {
    bytes = std::exchange(attachment_, {});
    return bytes.size() == size;
  }
  if (size > left()) return false;
  bytes = Access::make<Bytes>(memory_.part(0, size));
  memory_.bytes = memory_.bytes.subspan(size);
  return true;
}

bool Decoder::take_memory(std::uint64_t count, std::size_t size) noexcept {
  if (count > memory_left_ / size) {
    failure =
        Error(Errc::out_of_memory, "it needs more than 64 MiB plus 64 times its encoded size");
    return false;
  }
  memory_left_ -= count * size;
  return true;
}

Error nested_too_deeply() {
  return make_error(Errc::invalid_argument, "its containers are nested more than {} deep",
                    deepest_nesting);
}

Error malformed(const Decoder& in, std::string_view what) {
  return make_error(Errc::wrong_type, "the {} cannot be decoded{}", what,
                    in.failure ? ": " + in.failure->message() : "");
}

}  // namespace ferry::detail::typed
