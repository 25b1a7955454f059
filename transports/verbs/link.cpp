#include "transports/verbs/link.hpp"

#include <arpa/inet.h>

#include <algorithm>

#include "core/memory/buffer.hpp"
#include "core/os/socket.hpp"
#include "core/runtime/waits.hpp"

namespace ferry::detail::verbs {
namespace {

constexpr std::chrono::milliseconds probe_time{1200};
/// A later packet shows the peer that one is missing, which is quicker than the retry timeout.
constexpr std::chrono::milliseconds probe_interval{200};

}  // namespace

PairLink::PairLink(std::shared_ptr<Adapter> adapter, std::shared_ptr<ReceivePool> pool) noexcept
    : adapter_(std::move(adapter)), pool_(std::move(pool)), loop_(adapter_->loop) {
  arrived_.reserve(ReceivePool::widest_window);
  emptied_.reserve(ReceivePool::widest_window);
}

Result<std::unique_ptr<PairLink>> PairLink::create(const std::shared_ptr<Adapter>& adapter,
                                                   const Port& port) {
  FERRY_TRY(auto pool, adapter->admit_link());
  auto link = std::make_unique<PairLink>(adapter, std::move(pool));
  FERRY_TRY(OwnMemory ring, OwnMemory::allocate(*adapter->domain, SendQueue::ring_size));
  FERRY_TRY(link->pair_, QueuePair::create(*adapter->channel, *link->pool_, port, *link));
  link->sends_ = std::make_unique<SendQueue>(link->pair_, std::move(ring));
  link->windows_ =
      std::make_unique<Windows>(link->loop_, *adapter->domain, *link->sends_, [&self = *link] {
        self.issue_window_requests();
        self.flush_soon();
      });
  adapter->users.insert(link.get());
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

Task<Result<void>> PairLink::try_fabric(RemoteKey peer_target) {
  if (const auto reached = co_await probe(0, {}); !reached)
    co_return reached.error().within("the fabric does not reach the peer");
  const std::size_t mtu = terms().port.mtu;
  if (!peer_target.exists()) co_return {};
  const auto carried = co_await probe(mtu, peer_target);
  if (carried) co_return {};
  co_return make_error(Errc::unsupported,
                       "the fabric carries small packets, but none of {} bytes: raise the MTU of "
                       "its switches, or lower verbs_mtu",
                       mtu);
}

Task<Result<void>> PairLink::probe(std::size_t size, RemoteKey peer_target) {
  const std::uint64_t before = sends_->added();
  const TimePoint start = Clock::now();
  TimePoint next_write = start;
  for (Nanoseconds pause = std::chrono::microseconds(20);; pause += pause / 2) {
    harvest();
    if (const auto& failure = failure_) co_return *failure;
    if (sends_->completed() > before) co_return {};
    if (Clock::now() - start > probe_time) co_return Error(Errc::unsupported, "no answer came");
    if (Clock::now() >= next_write) {
      next_write += probe_interval;
      sends_->add_from_ring(IBV_WR_RDMA_WRITE, size).wr.rdma = {peer_target.address,
                                                                peer_target.key};
      sends_->want_completion();
      flush();
      continue;
    }
    pause = std::min<Nanoseconds>(pause, std::chrono::milliseconds(10));
    FERRY_CO_TRY(co_await sleep_until(loop_, Clock::now() + pause));
  }
}

Result<void> PairLink::start(Fd socket, FrameSink& sink) {
  socket_ = std::move(socket);
  sink_ = &sink;
  loop_.activate(*this);
  if (!socket_) return {};
  heartbeat_->start(socket_.get());
  return watch(loop_, socket_.get(), EPOLLIN);
}

bool PairLink::refuse() noexcept {
  sink_waits_ = true;
  flush();
  return false;
}

bool PairLink::send_parts(FrameHead head, std::span<const Part> parts) noexcept {
  if (!progress_.send || failure_ || !issue_window_requests()) return refuse();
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
    windows_->retire();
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
  if (windows_->has_due()) {
    issue_window_requests();
    flush();
  }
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
  return failure_ || sink_has_news_ || owes || (windows_->has_due() && sends_->has_room()) ||
         !emptied_.empty() || (progress_.receive && !arrived_.empty());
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
  if (windows_) windows_->close();
  adapter_->users.erase(this);
  pair_.pair.reset();
  pair_.completions.reset();
  heartbeat_->stop();
  socket_ = {};
}

}  // namespace ferry::detail::verbs
