#include <sys/mman.h>
#include <sys/socket.h>

#include <deque>
#include <future>
#include <random>

#include "tests/support/running_loop.hpp"
#include "transports/shm/ring.hpp"
#include "transports/shm/segment.hpp"
#include "transports/transport.hpp"

namespace ferry::testing {
namespace {

using namespace detail;

FrameHead head_of(std::uint64_t word, std::size_t size) {
  return {static_cast<std::uint32_t>(size) & 0xff'ffffU, 1, 0, word};
}

/// A link on a loop. It sends frames 0 to `count`, never more than `window` ahead of those that it
/// has received, and checks the same frames from its twin.
class Talker final : FrameSink {
 public:
  Talker(std::uint64_t count, std::uint64_t window) : count_(count), window_(window) {}
  ~Talker() {
    ok(loop_.call([this] {
      link_.reset();
      return true;
    }));
  }

  Future<void> start(const Backend& backend, Fd socket, bool dialler) {
    return loop_.spawn(&Talker::set_up, this, backend, std::move(socket), dialler);
  }

  std::promise<void> finished;

 private:
  static std::size_t size_of(std::uint64_t number) {
    return number % 7 == 0 ? number * 7919 % 30'000 : number % 90;
  }

  Task<Result<void>> set_up(Backend backend, Fd socket, bool dialler) {
    const Settings settings = ok(Settings::from({}));
    const auto transport = backend.create(*loop_, settings);
    SetupChannel channel(*loop_, std::move(socket));
    auto setup = dialler ? transport->dial(channel) : transport->accept(channel);
    FERRY_CO_TRY(link_, co_await std::move(setup));
    link_->allow_batches();
    FERRY_CO_TRY(link_->start(channel.take_socket(), *this));
    on_writable();
    co_return {};
  }

  bool on_frame(const FrameHead& head, std::span<const std::byte> body) noexcept override {
    CHECK((head.word == received_ && has_pattern(body, size_of(received_), received_)));
    if (++received_ == count_) finished.set_value();
    on_writable();
    return received_ % 5 != 0;
  }

  void on_writable() noexcept override {
    for (; sent_ < count_ && sent_ < received_ + window_; ++sent_) {
      const Buffer body = pattern(size_of(sent_), sent_);
      const FrameHead head = head_of(sent_, body.size());
      if (!link_->append(head, body.bytes()) && !link_->send(head, body.bytes())) return;
    }
  }

  std::byte* landing_place(const FrameHead& /*head*/) noexcept override { return nullptr; }
  void on_broken(const Error& /*cause*/) noexcept override { CHECK(received_ == count_); }

  RunningLoop loop_;
  std::unique_ptr<Link> link_;
  std::uint64_t count_;
  std::uint64_t window_;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
};

struct Ring {
  alignas(64) std::array<std::byte, 16 * kib> memory{};
  std::atomic<std::uint64_t> consumed = 0;
  shm::RingWriter writer{memory, consumed};
  shm::RingReader reader{memory, consumed};
  Part frames;
};

using Next = shm::RingReader::Next;

}  // namespace

// The loops sleep at every chance, so one lost wake-up, for data or for room, hangs this.
TEST_CASE("every link carries frames in order between sleeping loops") {
  for (const Backend& backend : backends()) {
    if (!backend.probe()) continue;
    for (const std::uint64_t window : {1U, 5'000U}) {
      CAPTURE(backend.name);
      std::array<int, 2> sockets{};
      REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0,
                           sockets.data()) == 0);
      Talker dialler(10'000, window);
      Talker acceptor(10'000, window);
      auto dialling = dialler.start(backend, Fd(sockets[0]), true);
      ok(acceptor.start(backend, Fd(sockets[1]), false));
      ok(dialling.wait());
      dialler.finished.get_future().wait();
      acceptor.finished.get_future().wait();
    }
  }
}

TEST_CASE_FIXTURE(Ring, "an old payload is never taken for a record") {
  // Each line of these payloads starts with the stamp that it will have on the next lap.
  std::mt19937 random(1);
  std::uint64_t position = 0;
  for (int count = 0; count < 5000; ++count) {
    std::vector<std::uint64_t> words(random() % 3 == 0 ? random() % 500 : 1);
    const std::size_t size = (24 + 8 * words.size() + 63) / 64 * 64;
    if (position % memory.size() + size > memory.size())
      position += memory.size() - position % memory.size();
    for (std::size_t index = 0; index < words.size(); ++index)
      words[index] = position + 24 + 8 * index + memory.size() + 1;
    position += size;
    REQUIRE(writer.write(head_of(0, 8 * words.size()), std::as_bytes(std::span(words))));
    REQUIRE(reader.read(frames) == Next::frames);
    REQUIRE(reader.read(frames) == Next::nothing);
    reader.release();
  }
}

TEST_CASE_FIXTURE(Ring, "a batch never overruns the reader or the end of the ring") {
  std::mt19937 random(1);
  std::deque<std::size_t> unread;
  std::uint64_t written = 0;
  for (std::uint64_t read = 0; read < 20'000;) {
    const auto room = writer.room_for_batch(std::size_t{64} << random() % 7);
    if (!room.empty() && (unread.empty() || random() % 64 != 0)) {
      const std::size_t size = unread.emplace_back(1 + random() % room.size());
      const Buffer batch = pattern(size, written++);
      std::ranges::copy(batch.bytes(), room.begin());
      writer.publish_batch(size);
      continue;
    }
    for (; !unread.empty(); unread.pop_front()) {
      REQUIRE(reader.read(frames) == Next::frames);
      REQUIRE(has_pattern(frames, unread.front(), read++));
    }
    REQUIRE(reader.read(frames) == Next::nothing);
    reader.release_all();
    if (room.empty()) writer.has_room();
  }
}

TEST_CASE_FIXTURE(Ring, "a record that claims more than the ring holds is corrupt") {
  REQUIRE(writer.write(head_of(0, memory.size()), Part()));
  CHECK(reader.read(frames) == Next::corrupt);
}

TEST_CASE("shared memory that could shrink is refused") {
  const Fd unsealed(::memfd_create("unsealed", MFD_CLOEXEC));
  REQUIRE(::ftruncate(unsealed.get(), 4 * kib + 256 * kib) == 0);
  fails(shm::Segment::map(unsealed, false), Errc::protocol_error);
  fails(shm::Segment::map(ok(shm::Segment::create(100)), false), Errc::protocol_error);
  ok(shm::Segment::map(ok(shm::Segment::create(128 * kib)), false));
}

}  // namespace ferry::testing
