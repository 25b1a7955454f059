#include "transports/verbs/link.hpp"

#include <arpa/inet.h>

#include <algorithm>

#include "core/memory/buffer.hpp"
#include "core/os/socket.hpp"
#include "core/runtime/waits.hpp"

namespace ferry::detail::verbs {
namespace {

/// With few of these under way at a time, a frame waits behind 2 MiB at most.
constexpr std::size_t largest_transfer = std::size_t{512} << 10;

}  // namespace

PairLink::PairLink(std::shared_ptr<CompletionChannel> channel,
                   std::shared_ptr<ReceivePool> pool) noexcept
    : channel_(std::move(channel)), pool_(std::move(pool)), loop_(channel_->loop) {
  arrived_.reserve(ReceivePool::widest_window);
  emptied_.reserve(ReceivePool::widest_window);
}

Result<std::unique_ptr<PairLink>> PairLink::create(std::shared_ptr<CompletionChannel> channel,
                                                   std::shared_ptr<ReceivePool> pool,
                                                   const Port& port) {
  auto link = std::make_unique<PairLink>(std::move(channel), std::move(pool));
  FERRY_TRY(OwnMemory ring, OwnMemory::allocate(*link->channel_->domain, SendQueue::ring_size));
  FERRY_TRY(link->pair_, QueuePair::create(*link->channel_, *link->pool_, port, *link));
  link->sends_ = std::make_unique<SendQueue>(link->pair_, std::move(ring));
  return link;
}

// A slot that a frame is being read from must not be posted, so `close` leaves that to this.
PairLink::~PairLink() {
  close();
  pool_->take_back(window_ - ReceivePool::first_window);
  if (pool_->shared_queue() == nullptr) return;
  for (const Arrived& message : arrived_) emptied_.push_back(message.slot);
  pool_->post(nullptr, emptied_);
}

Task<Result<void>> PairLink::try_fabric() {
  ask_for_answer();
  for (auto pause = std::chrono::microseconds(20);; pause += pause / 2) {
    harvest();
    if (const auto& failure = failure_)
      co_return failure->within("the fabric does not reach the peer");
    if (sends_->completed() > 0) co_return {};
    FERRY_CO_TRY(co_await sleep_until(
        loop_, Clock::now() + std::min<Nanoseconds>(pause, std::chrono::milliseconds(10))));
    pause = std::min<std::chrono::microseconds>(pause, std::chrono::milliseconds(10));
  }
}

Result<void> PairLink::start(Fd socket, FrameSink& sink) {
  socket_ = std::move(socket);
  heartbeat_->start(socket_.get());
  sink_ = &sink;
  loop_.activate(*this);
  return watch(loop_, socket_.get(), EPOLLIN);
}

bool PairLink::refuse() noexcept {
  sink_waits_ = true;
  flush();
  return false;
}

bool PairLink::send_parts(FrameHead head, std::span<const Part> parts) noexcept {
  if (!progress_.send || failure_) return refuse();
  if (gathered_ + sizeof head + head.size > slot_size) seal();
  if (gathered_ == 0 && (credits_ < 2 || !sends_->has_room())) return refuse();
  std::byte* place = sends_->room().data() + gathered_;
  std::memcpy(place, &head, sizeof head);
  place += sizeof head;
  for (const Part part : parts) copy_bytes(std::exchange(place, place + part.size()), part);
  gathered_ += sizeof head + head.size;
  flush_soon();
  return true;
}

void PairLink::seal() noexcept {
  if (gathered_ == 0) return;
  work_.bytes_copied += gathered_;
  sends_->add_from_ring(IBV_WR_SEND_WITH_IMM, std::exchange(gathered_, 0)).imm_data =
      htonl(std::exchange(owed_, 0));
  --credits_;
}

void PairLink::flush() noexcept {
  if (!pair_.pair) return;
  seal();
  if (const int failure = sends_->post(*pair_.pair))
    note_failure(os_error("cannot post to its queue pair", failure, Errc::peer_lost));
}

void PairLink::flush_soon() noexcept {
  if (Job::linked()) return;
  flush();
  gather();
}

void PairLink::gather() noexcept {
  if (!loop_.in_turn() || sink_ == nullptr) return;
  loop_.at_turn_end(*this);
  // An answer is likely, and polling for it is quicker than being woken.
  loop_.activate(*this);
}

// A write of nothing needs no key and no credit.
void PairLink::ask_for_answer() noexcept {
  sends_->add(IBV_WR_RDMA_WRITE, {}, 0);
  sends_->want_completion();
  flush();
}

bool PairLink::all_written() noexcept {
  flush();
  if (sends_->completed() == sends_->added()) return true;
  if (!sends_->all_will_complete() && sends_->has_room()) ask_for_answer();
  sink_waits_ = true;
  return false;
}

void PairLink::note_failure(const Error& cause) noexcept {
  if (!failure_) failure_ = cause;
  if (sink_ != nullptr) loop_.activate(*this);
}

void PairLink::harvest() noexcept {
  std::array<ibv_wc, 32> batch;
  for (int count = batch.size(); count == batch.size();) {
    count = ibv_poll_cq(pair_.completions.get(), batch.size(), batch.data());
    if (count < 0) return note_failure({Errc::peer_lost, "its completion queue failed"});
    for (const ibv_wc& completion : std::span(batch).first(static_cast<std::size_t>(count)))
      on_completion(completion);
  }
}

void PairLink::on_completion(const ibv_wc& completion) noexcept {
  const auto slot = static_cast<std::uint32_t>(completion.wr_id >> 1);
  if (completion.status != IBV_WC_SUCCESS) {
    note_failure(make_error(Errc::peer_lost, "its queue pair failed: {}",
                            ::ibv_wc_status_str(completion.status)));
    if (!SendQueue::is_own(completion.wr_id)) emptied_.push_back(slot);
  } else if (SendQueue::is_own(completion.wr_id)) {
    if (failure_) return;
    sink_has_news_ |= sink_waits_ || sends_->completed() < issued_;
    sends_->on_completion(completion.wr_id);
  } else {
    heartbeat_->note_arrival();
    if (arrived_.size() + emptied_.size() + owed_ >= window_)
      note_failure({Errc::protocol_error, "it sent a message without a credit"});
    const std::uint32_t credits =
        (completion.wc_flags & IBV_WC_WITH_IMM) != 0 ? ntohl(completion.imm_data) : 0;
    credits_ += credits;
    sink_has_news_ |= sink_waits_ && credits > 0;
    completion.byte_len > 0
        ? arrived_.push_back({slot, pool_->slot(slot).first(completion.byte_len)})
        : emptied_.push_back(slot);
  }
}

std::size_t PairLink::deliver(bool all) noexcept {
  std::size_t frames = 0;
  std::size_t done = 0;
  for (bool wanted = true; (wanted || all) && sink_ != nullptr && done < arrived_.size();) {
    Part& rest = arrived_[done].rest;
    FrameHead head{};
    if (rest.size() >= sizeof head) std::memcpy(&head, rest.data(), sizeof head);
    if (rest.size() < sizeof head + head.size) {
      fail({Errc::protocol_error, "it sent a frame that does not fit its message"});
      break;
    }
    const Part body = rest.subspan(sizeof head, head.size);
    work_.bytes_copied += sizeof head + head.size;
    rest = rest.subspan(sizeof head + head.size);
    if (rest.empty()) ++done;
    wanted = sink_->on_frame(head, body);
    ++frames;
  }
  for (const Arrived& message : std::span(arrived_).first(done)) emptied_.push_back(message.slot);
  arrived_.erase(arrived_.begin(), arrived_.begin() + static_cast<std::ptrdiff_t>(done));
  return frames;
}

void PairLink::give_credits_back() noexcept {
  if (const int failure = emptied_.empty() ? 0 : pool_->post(pair_.pair.get(), emptied_))
    return note_failure(os_error("cannot post receives", failure, Errc::peer_lost));
  owed_ += static_cast<std::uint32_t>(emptied_.size());
  emptied_.clear();
  if (owed_ < window_ / 2 || gathered_ > 0 || credits_ == 0 || !sends_->has_room()) return;
  // The peer sends faster than this side has anything to say, so it can use a wider window.
  for (std::uint32_t more = window_;
       more > 0 && window_ < ReceivePool::widest_window && pool_->take_spare(); --more) {
    ++window_;
    ++owed_;
  }
  sends_->add_from_ring(IBV_WR_SEND_WITH_IMM, 0).imm_data = htonl(std::exchange(owed_, 0));
  --credits_;
  flush();
}

std::size_t PairLink::poll() noexcept {
  harvest();
  if (failure_) {
    const Error failure = *failure_;
    deliver(true);
    if (sink_ != nullptr) fail(failure);
    return 1;
  }
  std::size_t work = 0;
  if (std::exchange(sink_has_news_, false)) {
    sink_waits_ = false;
    sink_->on_writable();
    ++work;
  }
  if (progress_.receive && !arrived_.empty()) work += deliver(false);
  if (sink_ != nullptr) give_credits_back();
  return work;
}

bool PairLink::has_work() const noexcept {
  const bool owes = owed_ >= window_ / 2 && credits_ > 0 && sends_->has_room();
  return failure_ || sink_has_news_ || owes || !emptied_.empty() ||
         (progress_.receive && !arrived_.empty());
}

// Armed first and polled afterwards, so that no completion falls between the two.
bool PairLink::park() noexcept {
  if (const int failure = ibv_req_notify_cq(pair_.completions.get(), 0))
    note_failure(os_error("cannot arm its completion queue", failure, Errc::peer_lost));
  harvest();
  return !has_work();
}

std::size_t PairLink::on_events(std::uint32_t /*events*/) noexcept {
  std::array<char, 256> unused;
  const ssize_t received = ::recv(socket_.get(), unused.data(), unused.size(), 0);
  if (received > 0) heartbeat_->note_arrival();
  if (received > 0 || (received < 0 && would_block())) return 0;
  drain();
  if (sink_ != nullptr) fail({Errc::peer_lost, "its socket closed"});
  return 1;
}

void PairLink::set_progress(Progress progress) noexcept {
  progress_ = progress;
  sink_has_news_ |= sink_waits_;
  loop_.activate(*this);
}

void PairLink::drain() noexcept {
  harvest();
  deliver(true);
  if (sink_ != nullptr) loop_.activate(*this);
}

void PairLink::describe(EndpointInfo& info) const {
  info.rdma = work_;
  info.rdma.device = pair_.describe();
  info.rdma.work_requests = sends_->added();
}

void PairLink::fail(const Error& cause) noexcept {
  FrameSink* sink = sink_;
  close();
  sink->on_broken(cause);
}

void PairLink::close() noexcept {
  flush();
  sink_ = nullptr;
  note_failure({Errc::closed, "the link is closed"});
  Poller::unlink();
  Job::unlink();
  unwatch();
  if (pair_.pair) {
    pair_.stop();
    harvest();
  }
  pair_.pair.reset();
  pair_.completions.reset();
  heartbeat_->stop();
  socket_ = {};
}

Result<std::unique_ptr<Registration>> PairLink::register_for_peer(std::span<std::byte> memory,
                                                                  Rights rights) {
  Domain& domain = *channel_->domain;
  unsigned access = IBV_ACCESS_LOCAL_WRITE;  // Always, for the reason in `pin`.
  if (rights != Rights::write) access |= IBV_ACCESS_REMOTE_READ;
  if (rights != Rights::read) access |= IBV_ACCESS_REMOTE_WRITE;
  // An atomic reads its word too.
  if (rights == Rights::read_write && domain.limits.atomic_cap != IBV_ATOMIC_NONE)
    access |= IBV_ACCESS_REMOTE_ATOMIC;
  FERRY_TRY(std::unique_ptr<Registration> region, domain.enroll(memory, access));
  ++work_.registrations;
  return region;
}

Result<std::shared_ptr<Registration>> PairLink::pin(const Slice& memory, bool written) {
  Domain& domain = *channel_->domain;
  // Only for reading, Linux would pin the empty pages that reserve a GPU's addresses on the host.
  const unsigned access = written || memory.via_gpu() ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0;
  auto region = std::static_pointer_cast<MemoryRegion>(
      memory.storage ? memory.storage->dependent(&domain) : nullptr);
  if (!region || !region->covers(memory.bytes) || region->access() < access) {
    FERRY_TRY(region, domain.enroll(memory.bytes, access));
    ++work_.registrations;
    if (memory.storage) memory.storage->set_dependent(&domain, region);
  }
  return std::shared_ptr<Registration>(std::move(region));
}

bool PairLink::can_issue() noexcept {
  if (!progress_.send || failure_) return refuse();
  seal();
  return sends_->has_room() || refuse();
}

void PairLink::on_issued() noexcept {
  issued_ = sends_->added();
  sends_->want_completion();
  flush_soon();
}

std::size_t PairLink::transfer(ibv_wr_opcode opcode, const Registration* pinned,
                               std::span<std::byte> local, RemoteKey remote) noexcept {
  const std::size_t most =
      pinned != nullptr ? std::min<std::size_t>(largest_transfer, pair_.terms.largest_message)
                        : largest_body;
  const auto part = local.first(std::min(local.size(), most));
  const bool large = part.size() >= largest_transfer / 2;
  if (!can_issue() || (large && sends_->completed() < last_large_.front() && !refuse())) return 0;
  const bool reads = opcode == IBV_WR_RDMA_READ;
  if (pinned == nullptr && !reads) copy_bytes(sends_->room().data(), part);
  ibv_send_wr& request =
      pinned != nullptr
          ? sends_->add(opcode, part, static_cast<const MemoryRegion*>(pinned)->local_key())
          : sends_->add_from_ring(opcode, part.size(), reads ? part.data() : nullptr);
  request.wr.rdma = {remote.address, remote.key};
  (pinned != nullptr ? work_.bytes_direct : work_.bytes_copied) += part.size();
  if (reads) last_read_ = sends_->added();
  if (large) {
    std::shift_left(last_large_.begin(), last_large_.end(), 1);
    last_large_.back() = sends_->added();
    sends_->signal_last();
  }
  on_issued();
  return part.size();
}

std::size_t PairLink::write(const Registration* pinned, Part local, RemoteKey remote) noexcept {
  return transfer(IBV_WR_RDMA_WRITE, pinned, {const_cast<std::byte*>(local.data()), local.size()},
                  remote);
}

std::size_t PairLink::read(const Registration* pinned, std::span<std::byte> local,
                           RemoteKey remote) noexcept {
  return transfer(IBV_WR_RDMA_READ, pinned, local, remote);
}

// A signal must not overtake the reads before it. The adapter's fence would see to that, but
// Soft-RoCE never sends a fenced request again once it is lost.
bool PairLink::update(RemoteKey remote, std::uint64_t operand, const std::uint64_t* expected,
                      std::uint64_t* before) noexcept {
  if (!can_issue() || (sends_->completed() < last_read_ && !refuse())) return false;
  ibv_send_wr& request = sends_->add_from_ring(
      expected != nullptr ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD, sizeof operand,
      reinterpret_cast<std::byte*>(before));
  request.wr.atomic = {remote.address, expected != nullptr ? *expected : operand,
                       expected != nullptr ? operand : 0, remote.key};
  on_issued();
  return true;
}

}  // namespace ferry::detail::verbs
