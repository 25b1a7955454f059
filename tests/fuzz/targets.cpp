#include "tests/fuzz/targets.hpp"

#include "actors/worker/regions/key.hpp"
#include "actors/worker/worker_address.hpp"
#include "core/config/settings.hpp"
#include "core/diagnostics/text.hpp"
#include "core/memory/checksum.hpp"
#include "core/memory/fields.hpp"
#include "core/os/address.hpp"
#include "ferry/byte_span.hpp"
#include "transports/shm/ring.hpp"

namespace ferry::fuzzing {
namespace {

using namespace detail;

void insist(bool holds, const char* what) {
  if (!holds) panic("a fuzz target found a fault", what);
}

template <class T>
void insist_on_one_line(const Result<T>& outcome) {
  insist(outcome || outcome.error().message() == printable(outcome.error().message()),
         "an error has a control character");
}

constexpr std::size_t ring_size = 4096;

void feed_ring(std::string_view input) {
  // On the heap, where a sanitizer guards both ends.
  std::vector<std::uint64_t> words(ring_size / sizeof(std::uint64_t));
  const auto memory = std::as_writable_bytes(std::span(words));
  std::atomic<std::uint64_t> consumed = 0;
  shm::RingReader reader(memory, consumed);
  shm::RingWriter writer(memory, consumed);
  Part body;
  // Each 4 KiB is what the peer has written when the reader looks again.
  for (std::string_view rest = input; !rest.empty();) {
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(memory.data()), ring_size));
    for (std::size_t frames = 0; reader.read(body) == shm::RingReader::Next::frames; ++frames) {
      insist(frames <= reader.most_frames(), "a ring gave more frames than it holds");
      insist(body.data() >= memory.data() && body.data() + body.size() <= memory.data() + ring_size,
             "a body lies outside its ring");
      reader.release();
    }
  }
  // The peer also says how far it has read.
  const std::vector<std::byte> payload(writer.largest_body());
  std::uint64_t claimed = 0;
  for (std::uint16_t size = 0; take_field(input, claimed) && take_field(input, size);) {
    consumed = claimed;
    const Part part = std::span(payload).first(size % payload.size());
    writer.write({static_cast<std::uint32_t>(part.size()) & 0xff'ffffU, 1, 0, 0}, part);
  }
}

std::vector<std::string> ring_seeds() {
  std::vector<std::uint64_t> words(ring_size / sizeof(std::uint64_t));
  const std::atomic<std::uint64_t> consumed = 0;
  shm::RingWriter writer(std::as_writable_bytes(std::span(words)), consumed);
  const std::array<std::byte, 100> body{};
  while (writer.write({body.size(), 1, 0, 0}, Part(body))) {
  }
  return {std::string(reinterpret_cast<const char*>(words.data()), ring_size)};
}

// No name is looked up, and nothing is dialled.
void feed_address(std::string_view input) {
  const auto numeric = parse_numeric(input);
  insist_on_one_line(numeric);
  for (const SocketAddress& address : numeric ? *numeric : std::vector<SocketAddress>())
    insist(!address.to_string().empty(), "an address has no text");

  insist_on_one_line(WorkerAddress::from_bytes(input));
  // With a checksum that is right, the fields behind it are reached.
  std::string text = "ferry1-";
  for (const char byte : std::string(input) + pack(checksum(input)))
    text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  if (const auto address = WorkerAddress::from_bytes(text))
    insist_on_one_line(parse_numeric(fields_of(*address).socket));
}

std::vector<std::string> address_seeds() {
  const AddressFields fields{{1, 2}, "127.0.0.1:80", "host"};
  return {"127.0.0.1:80",
          " TCP://[::1] : 0\r\n",
          "*:1",
          "unix:/a/path",
          "unix:@name",
          encode(fields).text(),
          pack(fields.secret, fields.socket, fields.machine)};
}

void feed_key(std::string_view input) {
  for (const std::string& bytes :
       {std::string(input), std::string(input) + pack(checksum(input))}) {
    const auto key = RegionKey::from_bytes(bytes);
    insist_on_one_line(key);
    if (!key) continue;
    const RegionKey again = key_for(secret_of(*key).expect("read a key that was accepted"));
    insist(std::ranges::equal(again.bytes(), ByteSpan(bytes).get()), "two keys have one secret");
  }
}

std::vector<std::string> key_seeds() {
  const std::string bytes = pack(key_for({1, 2}));
  return {bytes, bytes.substr(0, bytes.size() - 4)};
}

// Lines of "name=value". What an option makes of a value must read back as itself.
void feed_config(std::string_view input) {
  Config config;
  while (!input.empty()) {
    const std::string_view line = input.substr(0, input.find('\n'));
    input.remove_prefix(std::min(line.size() + 1, input.size()));
    const std::string name(line.substr(0, line.find('=')));
    if (normalized(name).ends_with("_file")) continue;
    config.set(name, std::string(line.substr(std::min(name.size() + 1, line.size()))));
  }
  const auto settings = Settings::from(config);
  insist_on_one_line(settings);
  if (!settings) return;
  Config again;
  for (const Setting& setting : settings->listing) {
    if (setting.origin != "default") again.set(setting.name, setting.value);
  }
  insist(Settings::from(again).ok(), "a listed value cannot be read");
}

std::vector<std::string> config_seeds() {
  std::vector<std::string> seeds{"Receive-Budget= 1.5 gb\r\nspin_time=2 min\ntransports=TCP, shm"};
  const Settings defaults = Settings::from({}).expect("read the defaults");
  for (const Setting& setting : defaults.listing)
    seeds.push_back(setting.name + "=" + setting.value);
  return seeds;
}

}  // namespace

std::span<const Target> targets() {
  static const std::array all{handshake_target(),
                              frames_target(),
                              actors_target(),
                              answers_target(),
                              directory_target(),
                              Target{"ring", feed_ring, ring_seeds},
                              Target{"addresses", feed_address, address_seeds},
                              Target{"keys", feed_key, key_seeds},
                              Target{"config", feed_config, config_seeds}};
  return all;
}

}  // namespace ferry::fuzzing
