#include "services/remote/codec.hpp"

#include "actors/endpoint/messages/tensor_form.hpp"
#include "core/diagnostics/error.hpp"

namespace ferry::detail {
namespace {

/// The packet that this thread is writing, and the attachments of the one that it is reading. The
/// `inspect` overloads of `Bytes` and cells find them here, since CAF passes them no context.
constinit thread_local PacketWriter* current_writer = nullptr;
constinit thread_local std::vector<Arrived>* current_arrivals = nullptr;

/// The buffer of this thread's last small packet, kept for the next one to reuse.
thread_local Encoded spare_bytes;
constexpr std::size_t largest_spare = std::size_t{64} << 10;

template <class T>
class Scoped : Immovable {
 public:
  Scoped(T*& place, T* value) noexcept : place_(place), outer_(std::exchange(place, value)) {}
  ~Scoped() { place_ = outer_; }

 private:
  T*& place_;
  T* outer_;
};

ActorLocation location_of(const ActorKey& key) noexcept {
  if (key.node) return ActorLocation::elsewhere;
  return key.id != 0 ? ActorLocation::as_expected : ActorLocation::nowhere;
}

bool take_id(std::span<const std::byte>& bytes, caf::actor_id& id) noexcept {
  std::uint8_t part = 0;
  for (unsigned shift = 0; shift < 64 && take_fields(bytes, part); shift += 7) {
    id |= caf::actor_id{part & 0x7fU} << shift;
    if (part < 0x80) return true;
  }
  return false;
}

template <class T>
T* arrived_as(std::uint32_t number) noexcept {
  return current_arrivals != nullptr && number < current_arrivals->size()
             ? std::get_if<T>(&(*current_arrivals)[number])
             : nullptr;
}

template <class T>
bool fill_cell(std::uint32_t number, Cell<T>& cell) {
  T* payload = arrived_as<T>(number);
  if (payload != nullptr) cell.put(std::move(*payload));
  return payload != nullptr || arrived_as<std::monostate>(number) != nullptr;
}

Result<void> decode_message(Decoder& decoder, std::vector<Arrived>* attachments,
                            caf::message& message) {
  return guarded("deserializing a message", [&]() -> Result<void> {
    const Scoped reading(current_arrivals, attachments);
    const caf::error failure = decoder.read(message);
    if (!failure && decoder.remaining() == 0) return {};
    message = {};
    return make_error(
        Errc::wrong_type,
        "the message is cut short, or has a type that is not added there or is not the same: {}",
        failure ? from_caf_error(failure).message() : "bytes are left over");
  });
}

}  // namespace

std::uint32_t attach(const Bytes& bytes) {
  return current_writer != nullptr ? current_writer->add(bytes) : no_attachment;
}
std::uint32_t attach(const BufferCell& cell) {
  return current_writer != nullptr ? current_writer->add(cell) : no_attachment;
}
std::uint32_t attach(const TensorCell& cell) {
  return current_writer != nullptr ? current_writer->add(cell) : no_attachment;
}

bool take_attached(std::uint32_t number, Bytes& bytes) {
  Buffer* payload = arrived_as<Buffer>(number);
  if (payload != nullptr) bytes = std::move(*payload).freeze();
  return payload != nullptr;
}
bool take_attached(std::uint32_t number, BufferCell& cell) { return fill_cell(number, cell); }
bool take_attached(std::uint32_t number, TensorCell& cell) { return fill_cell(number, cell); }

PacketWriter::PacketWriter() noexcept : bytes_(std::move(spare_bytes)) {}

PacketWriter::~PacketWriter() {
  if (bytes_.capacity() <= largest_spare) spare_bytes = std::move(bytes_);
}

std::uint32_t PacketWriter::add(std::variant<Bytes, BufferCell, TensorCell> source) {
  sources_.push_back(std::move(source));
  return static_cast<std::uint32_t>(sources_.size() - 1);
}

Result<void> PacketWriter::write(caf::actor_system& system, const Packet& packet) {
  bytes_.resize(sizeof(PacketFields) + 2 * most_id_bytes);
  auto* start = reinterpret_cast<std::byte*>(bytes_.data());
  std::size_t size = sizeof(PacketFields);
  size += write_id(packet.target.id, start + size);
  bytes_.resize(size + write_id(packet.sender.id, start + size));
  for (const char character : packet.name)
    bytes_.push_back(static_cast<Encoded::value_type>(character));
  FERRY_TRY(guarded("serializing a message", [&]() -> Result<void> {
    const Scoped writing(current_writer, this);
    Encoder encoder(&system, bytes_);
    caf::error failure;
    if (packet.target.node) failure = encoder.write(packet.target.node);
    if (!failure && packet.sender.node) failure = encoder.write(packet.sender.node);
    if (!failure) failure = encoder.write(packet.message);
    if (!failure) return {};
    return make_error(Errc::wrong_type,
                      "the message cannot leave this process; is each type added? {}",
                      from_caf_error(failure).message());
  }));
  if (sources_.size() > most_attachments)
    return make_error(Errc::invalid_argument, "a message has at most {} buffers and tensors",
                      most_attachments);
  const PacketFields fields{packet.kind,
                            location_of(packet.target),
                            location_of(packet.sender),
                            static_cast<std::uint8_t>(packet.name.size()),
                            packet.word,
                            static_cast<std::uint32_t>(sources_.size())};
  std::memcpy(bytes_.data(), &fields, sizeof fields);
  return {};
}

Result<std::vector<Attachment>> PacketWriter::take_attachments(std::uint64_t most) {
  std::vector<Arrived> taken(sources_.size());
  std::uint64_t total = 0;
  for (std::size_t index = 0; index < sources_.size(); ++index) {
    if (const auto* bytes = std::get_if<Bytes>(&sources_[index])) {
      total += bytes->size();
    } else if (const auto* cell = std::get_if<BufferCell>(&sources_[index])) {
      if (auto buffer = cell->take())
        total += taken[index].emplace<Buffer>(std::move(*buffer)).size();
    } else if (auto tensor = std::get<TensorCell>(sources_[index]).take()) {
      total += taken[index].emplace<Tensor>(std::move(*tensor)).buffer().size();
    }
  }
  const bool fits = total <= most;
  std::vector<Attachment> attachments(sources_.size(), {pack(AttachmentKind::bytes), {}});
  for (std::size_t index = 0; index < sources_.size(); ++index) {
    Attachment& attachment = attachments[index];
    if (auto* buffer = std::get_if<Buffer>(&taken[index])) {
      fits ? void(attachment.data = std::move(*buffer).freeze())
           : std::get<BufferCell>(sources_[index]).put(std::move(*buffer));
    } else if (auto* tensor = std::get_if<Tensor>(&taken[index])) {
      attachment.header = pack(AttachmentKind::tensor) + form_of(*tensor);
      fits ? void(attachment.data = std::move(*tensor).into_buffer().freeze())
           : std::get<TensorCell>(sources_[index]).put(std::move(*tensor));
    } else if (const auto* bytes = std::get_if<Bytes>(&sources_[index])) {
      attachment.data = *bytes;
    } else {
      attachment.header = pack(AttachmentKind::empty_cell);
    }
  }
  if (fits) return attachments;
  return make_error(Errc::truncated, "its buffers have {} bytes", total);
}

Result<Arrived> read_attachment(std::span<const std::byte> header, Buffer data) {
  AttachmentKind kind{};
  if (take_fields(header, kind) && kind == AttachmentKind::empty_cell) return Arrived();
  if (kind == AttachmentKind::bytes) return Arrived(std::move(data));
  if (kind != AttachmentKind::tensor)
    return Error(Errc::protocol_error, "a payload of an unknown kind");
  FERRY_TRY(Tensor tensor, tensor_from(header, std::move(data)));
  return Arrived(std::move(tensor));
}

Result<void> read_packet(std::span<const std::byte> bytes, caf::proxy_registry& proxies,
                         std::vector<Arrived>& attachments, Packet& packet) {
  const auto malformed = [] { return Error(Errc::protocol_error, "a malformed actor packet"); };
  PacketFields fields{};
  if (!take_fields(bytes, fields)) return malformed();
  packet.kind = fields.kind;
  packet.word = fields.word;
  if (fields.kind == PacketKind::hello && fields.word != caf_wire_version) return {};
  if (!take_id(bytes, packet.target.id) || !take_id(bytes, packet.sender.id) ||
      fields.name_size > bytes.size())
    return malformed();
  if (fields.name_size > 0)
    packet.name.assign(reinterpret_cast<const char*>(bytes.data()), fields.name_size);

  Decoder decoder(&proxies, bytes.subspan(fields.name_size));
  if (fields.target_at == ActorLocation::elsewhere &&
      (decoder.read(packet.target.node) || !packet.target.node))
    return malformed();
  if (fields.sender_at == ActorLocation::elsewhere &&
      (decoder.read(packet.sender.node) || !packet.sender.node))
    return malformed();
  if (fields.attachments != attachments.size())
    return Error(Errc::out_of_memory, "a buffer of the message did not arrive");
  if (SharedContent scalars = read_scalars(bytes.last(decoder.remaining()))) {
    packet.message = caf::message(std::move(scalars));
    return {};
  }
  return decode_message(decoder, &attachments, packet.message);
}

Result<void> read_message(std::span<const std::byte> bytes, caf::proxy_registry& proxies,
                          caf::message& message) {
  Decoder decoder(&proxies, bytes);
  return decode_message(decoder, nullptr, message);
}

}  // namespace ferry::detail
