// Messages of many frames. The payload is the number of frames and the size of each, as 64 bits,
// and then the frames, each at a multiple of 16.

#include "actors/parcel_receive.hpp"
#include "actors/send_operation.hpp"

namespace ferry {
namespace {

using namespace detail;

constexpr std::array<std::byte, 16> zeros{};

constexpr std::size_t padding_after(std::size_t offset) noexcept { return -offset % zeros.size(); }

template <class Frame>
std::unique_ptr<Scatter> lay_out(const std::vector<Frame>& frames) {
  std::vector<std::uint64_t> table{frames.size()};
  for (const Frame& frame : frames) table.push_back(frame.size());
  auto scatter = std::make_unique<Scatter>();
  scatter->table = Buffer::adopt(std::move(table));
  scatter->parts.emplace_back(scatter->table.bytes());
  for (const Frame& frame : frames) {
    if (frame.empty()) continue;
    const std::size_t padding = padding_after(scatter->parts.back().size());
    if (padding > 0) scatter->parts.push_back(std::span(zeros).first(padding));
    scatter->parts.push_back(frame.bytes());
  }
  return scatter;
}

template <class Frame>
auto send_all(EndpointState& endpoint, Tag tag, std::vector<Frame> frames) {
  using Failure = SendError<std::vector<Frame>>;
  if (frames.size() > max_frames) {
    const Error error =
        make_error(Errc::invalid_argument, "a message has at most {} frames, not {}", max_frames,
                   frames.size());
    return ready_future<void, Failure>(endpoint.loop, Failure(error, std::move(frames)));
  }
  auto scatter = lay_out(frames);
  Contents contents(tag, {});
  contents.layout = Layout::frames;
  contents.scatter(scatter->parts);
  return send_owned(endpoint, contents, std::move(frames), std::move(scatter));
}

struct FramesCodec : Codec {
  using Value = Frames;

  // The frames share the parcel's memory, so that it can go back whole.
  static Result<Frames> unpack(Parcel& parcel, EndpointState& /*sender*/) {
    Frames message(parcel.envelope.tag, {});
    const Slice& whole = Access::state(parcel.data);
    if (!parcel.label || parcel.label->layout != Layout::frames) {
      message.frames.push_back(Access::make<Buffer>(whole));
      return message;
    }
    const auto malformed = [] {
      return Error(Errc::protocol_error, "its table of frames is malformed");
    };
    Part table = whole.bytes;
    std::uint64_t count = 0;
    if (!take_fields(table, count) || count > std::min(max_frames, table.size() / sizeof count))
      return malformed();
    std::size_t offset = (count + 1) * sizeof count;
    message.frames.resize(count);
    for (Buffer& frame : message.frames) {
      std::uint64_t size = 0;
      if (!take_fields(table, size) || size == 0) continue;
      offset += padding_after(offset);
      if (!is_within(offset, size, whole.bytes.size())) return malformed();
      frame = Access::make<Buffer>(Slice(whole.storage, whole.bytes.subspan(offset, size)));
      offset += size;
    }
    if (offset != whole.bytes.size()) return malformed();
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
