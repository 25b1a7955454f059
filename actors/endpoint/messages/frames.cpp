// Messages of many frames. The payload is the number of frames and the size of each, as 64-bit
// words, and then the frames, each aligned to 16 bytes. Frames that were on a GPU have the top bit
// of their size set, and come last, each aligned to 256 bytes. If there are such frames, the
// message's header holds the offset at which the host frames end.

#include "actors/endpoint/messages/frame_count.hpp"
#include "actors/endpoint/messages/parcel_receive.hpp"
#include "actors/endpoint/messages/send_operation.hpp"

namespace ferry {
namespace {

using namespace detail;

constexpr std::uint64_t gpu_bit = std::uint64_t{1} << 63;

constexpr std::size_t padding_after(std::size_t offset, bool on_gpu) noexcept {
  return -offset % (on_gpu ? padding_bytes.size() : 16);
}

/// Appends the frames that are on a GPU, or those that are not. Returns the payload's new size.
template <class Frame>
std::size_t lay_out(const std::vector<Frame>& frames, bool on_gpu, std::size_t size,
                    bool needs_pieces, Scatter& scatter) {
  for (const Frame& frame : frames) {
    const Slice& memory = Access::state(frame);
    if (frame.empty() || gpu::is_on_gpu(memory) != on_gpu) continue;
    const std::size_t padding = padding_after(size, on_gpu);
    if (padding > 0) scatter.parts.push_back(std::span(padding_bytes).first(padding));
    if (padding > 0 && needs_pieces)
      scatter.pieces.push_back({{}, {const_cast<std::byte*>(padding_bytes.data()), padding}});
    scatter.parts.emplace_back(memory.bytes);
    if (needs_pieces) scatter.pieces.push_back(memory);
    size += padding + frame.size();
  }
  return size;
}

template <class Frame>
auto send_all(EndpointState& endpoint, Tag tag, std::vector<Frame> frames) {
  using Failure = SendError<std::vector<Frame>>;
  if (frames.size() > max_frames) {
    const Error error = too_many_frames(frames.size());
    return ready_future<void, Failure>(endpoint.loop(), Failure(error, std::move(frames)));
  }
  Contents contents(tag, Part());
  contents.layout = Layout::multipart;
  bool needs_pieces = false;
  std::vector<std::uint64_t> table{frames.size()};
  for (const Frame& frame : frames) {
    const bool on_gpu = gpu::is_on_gpu(Access::state(frame));
    table.push_back(frame.size() | (on_gpu ? gpu_bit : 0));
    contents.from_device |= on_gpu;
    // A registration is kept with the storage, which only a piece has.
    needs_pieces |= Access::state(frame).via_gpu() ||
                    (endpoint.has_adapter() && frame.size() >= OneSided::smallest_registered);
  }
  auto scatter = std::make_unique<Scatter>();
  scatter->table = Buffer::adopt(std::move(table));
  scatter->parts.emplace_back(scatter->table.bytes());
  if (needs_pieces) scatter->pieces.push_back(Access::state(scatter->table));
  const std::uint64_t host_size =
      lay_out(frames, false, scatter->table.size(), needs_pieces, *scatter);
  if (contents.from_device) {
    lay_out(frames, true, host_size, true, *scatter);
    contents.header = bytes_of(host_size);
  }
  contents.scatter(scatter->parts);
  contents.pieces = scatter->pieces;
  return send_owned(endpoint, contents, std::move(frames), std::move(scatter));
}

bool has_frames(const Parcel& parcel) noexcept {
  return parcel.label && parcel.label->layout == Layout::multipart;
}

/// Slices either the GPU frames or the host frames out of `memory`, starting at `offset`. Returns
/// false if a frame lies outside `memory`.
bool cut(Part sizes, bool on_gpu, const Slice& memory, std::size_t& offset,
         std::vector<Buffer>& frames) {
  for (Buffer& frame : frames) {
    std::uint64_t size = 0;
    if (!take_fields(sizes, size) || (size >= gpu_bit) != on_gpu) continue;
    size &= ~gpu_bit;
    if (size > 0) offset += padding_after(offset, on_gpu);
    if (!is_within(offset, size, memory.bytes.size())) return false;
    if (size > 0 || on_gpu) frame = Access::make<Buffer>(memory.part(offset, size));
    offset += size;
  }
  return true;
}

struct FramesCodec : Codec {
  using Value = Frames;

  static DeviceAllocators allocators(const WorkerState& worker) {
    return {nullptr, worker.allocators().for_gpu};
  }

  static std::size_t head_size(const Parcel& parcel) {
    std::uint64_t size = 0;
    return has_frames(parcel) && read_body(parcel.label->header.bytes(), size) &&
                   size <= parcel.data.size()
               ? size
               : 0;
  }

  // The frames are views of the parcel's memory. The parcel stays intact, so it can return to the
  // mailbox if nobody takes the result.
  Result<Frames> unpack(Parcel& parcel, EndpointState& /*sender*/) const {
    Frames message(parcel.envelope.tag, {});
    const Slice& whole = Access::state(parcel.data);
    if (!has_frames(parcel)) {
      message.frames.push_back(Access::make<Buffer>(whole));
      return message;
    }
    const auto malformed = [] {
      return Error(Errc::protocol_error, "its table of frames is malformed");
    };
    const Slice& on_host = whole.via_gpu() ? Access::state(head) : whole;
    Part table = on_host.bytes;
    std::uint64_t count = 0;
    if (!take_fields(table, count) || count > std::min(max_frames, table.size() / sizeof count))
      return malformed();
    std::size_t offset = (count + 1) * sizeof count;
    message.frames.resize(count);
    if (!cut(table, false, on_host, offset, message.frames) ||
        !cut(table, true, whole, offset, message.frames) || offset != whole.bytes.size())
      return malformed();
    return message;
  }

  static void repack(Frames& /*message*/, Parcel& /*parcel*/) noexcept {}
};

}  // namespace

Future<void, SendError<std::vector<Buffer>>> Endpoint::send_frames(
    Tag tag, std::vector<Buffer> frames) const {
  return send_all(live(state_, "Endpoint"), tag, std::move(frames));
}

Future<void, SendError<std::vector<Bytes>>> Endpoint::send_frames(Tag tag,
                                                                  std::vector<Bytes> frames) const {
  return send_all(live(state_, "Endpoint"), tag, std::move(frames));
}

Future<Frames> Endpoint::recv_frames(const TagPattern& pattern) const {
  return receive_parcel<FramesCodec>(Wanted::from(live(state_, "Endpoint"), pattern));
}

Future<From<Frames>> Worker::recv_frames(const TagPattern& pattern) const {
  return receive_parcel<WithSender<FramesCodec>>(Wanted::from_any(live(state_, "Worker"), pattern));
}

}  // namespace ferry
