#include "services/cluster/directory/embedded/connection.hpp"

#include <algorithm>

#include "actors/endpoint/state.hpp"
#include "ferry/try.hpp"

namespace ferry::detail::directory {
namespace {

/// No link has to announce a message of this size.
constexpr std::size_t most_piece_bytes = 16'000;

std::size_t cost_of(const Bytes& piece) noexcept { return piece.size() + 128; }

}  // namespace

RecordConnection::RecordConnection(Endpoint endpoint) noexcept : endpoint_(std::move(endpoint)) {
  Access::state(endpoint_)->ignore_close_outcome();
}

void RecordConnection::send(const Record& record) {
  std::string bytes;
  append_record(bytes, record);
  send(Bytes::copy_of(bytes));
}

void RecordConnection::send(const Bytes& records) {
  if (aborted_) return;
  const bool idle = queue_.empty();
  for (std::size_t start = 0; start < records.size(); start += most_piece_bytes) {
    queue_.push_back(*records.slice(start, std::min(most_piece_bytes, records.size() - start)));
    backlog_ += cost_of(queue_.back());
  }
  if (idle) send_queued();
}

void RecordConnection::send_queued() {
  while (!queue_.empty()) {
    auto sending = endpoint_.send(records_tag, queue_.front());
    if (!sending.ready()) {
      const auto go_on = [weak = weak_from_this()](const auto& sent) {
        const auto self = weak.lock();
        if (!self) return;
        self->on_sent(sent.ok());
        self->send_queued();
      };
      return std::move(sending).then(go_on).detach();
    }
    on_sent(take_result(sending).ok());
  }
  finish_all<void>(drain_waiters_, {});
}

void RecordConnection::on_sent(bool succeeded) {
  if (!succeeded || aborted_) return abort();
  backlog_ -= cost_of(queue_.front());
  queue_.pop_front();
}

Future<void> RecordConnection::drained(Executor& executor) {
  if (queue_.empty()) return ready_future<void>(executor);
  auto* wait = new Pending<void>(executor, "the wait for a client of the directory");
  drain_waiters_.push_back(*wait);
  return future_of(*wait);
}

Task<Result<Record>> RecordConnection::receive() {
  while (!aborted_) {
    FERRY_CO_TRY(auto record, reader_.next());
    if (record) co_return std::move(*record);
    if (piece_.empty()) {
      FERRY_CO_TRY(piece_, Buffer::allocate(most_piece_bytes));
    }
    auto filled = co_await endpoint_.recv_into(records_tag, std::exchange(piece_, {}));
    if (!filled) co_return Error(filled.error());
    piece_ = std::move(filled->buffer);
    reader_.add(piece_.text().substr(0, filled->size));
  }
  co_return Error(Errc::peer_lost, "the connection has ended");
}

void RecordConnection::abort() {
  if (std::exchange(aborted_, true)) return;
  // What has arrived would otherwise stay in the worker's mailbox, and count against its budget.
  endpoint_.discard(records_tag).detach();
  endpoint_.clone().abort();
  queue_.clear();
  backlog_ = 0;
  finish_all<void>(drain_waiters_, {});
}

}  // namespace ferry::detail::directory
