#include "services/group/collective/array_pipeline.hpp"

#include "services/group/collective/direct.hpp"
#include "services/group/deferred_call.hpp"

namespace ferry::detail {

template <class T>
Future<void> ArrayPipeline::outcome_of(Future<T, RecvError> writing, const Slice& target) {
  const bool is_callers = target.storage.get() == memory_.own.storage.get();
  return std::move(writing).then(
      [this, is_callers](const Result<T, RecvError>& written) -> Result<void> {
        if (written) return {};
        if (is_callers && written.error().buffer.empty()) memory_is_free_ = false;
        return Error(written.error());
      });
}

Future<void> ArrayPipeline::copy(Slice source, const Slice& target) {
  const auto worker = Access::make<Worker>(group_.worker);
  return outcome_of(
      worker.copy(Access::make<Bytes>(std::move(source)), Access::make<Buffer>(target)), target);
}

bool ArrayPipeline::try_send(const Step& step) {
  const Endpoint* peer = group_.connection_to(step.peer);
  return peer != nullptr && send_directly(*Access::state(*peer), tag_, bytes_for(step));
}

bool ArrayPipeline::try_receive(const Step& step) {
  const Endpoint* peer = group_.connection_to(step.peer);
  const std::span<std::byte> target = bytes_for(step);
  const auto take = [&](Part payload) {
    if (payload.size() != target.size()) return false;
    if (step.reduces) {
      reducer_(target.data(), payload.data(), payload.size());
    } else {
      std::memcpy(target.data(), payload.data(), payload.size());
    }
    return true;
  };
  return peer != nullptr && receive_directly(*Access::state(*peer), tag_, take);
}

Future<void> ArrayPipeline::send(const Step& step) {
  if (step.peer == group_.rank) return copy(memory_for(step), memory_.own);
  using Failure = SendError<Bytes>;
  auto call = [tag = tag_, data = Access::make<Bytes>(memory_for(step))](
                  const Result<const Endpoint*>& connection, Executor& executor) mutable {
    return connection ? (*connection)->send(tag, std::move(data))
                      : ready_future<void, Failure>(executor, Failure(connection.error()));
  };
  return with_member<void, Failure>(group_, step.peer, false, std::move(call))
      .then([](Result<void, Failure> sent) { return Result<void>(std::move(sent)); });
}

Future<void> ArrayPipeline::receive(const Step& step, std::size_t slot) {
  if (step.peer == group_.rank) return copy(memory_.own, memory_for(step));
  Slice& scratch = scratch_[slot];
  if (step.reduces && scratch.bytes.size() < step.range.size) {
    auto larger = allocate_for_overwrite(step.range.size);
    if (!larger) return ready_future<void>(group_.worker->loop(), larger.error());
    scratch = std::move(Access::state(*larger));
  }
  const Slice target = step.reduces ? scratch.part(0, step.range.size) : memory_for(step);
  auto call = [tag = tag_, buffer = Access::make<Buffer>(target)](
                  const Result<const Endpoint*>& connection, Executor& executor) mutable {
    if (connection) return (*connection)->recv_exact(tag, std::move(buffer));
    return ready_future<Filled, RecvError>(executor,
                                           RecvError(connection.error(), std::move(buffer)));
  };
  return outcome_of(with_member<Filled, RecvError>(group_, step.peer, false, std::move(call)),
                    target);
}

void ArrayPipeline::apply(const Step& step, std::size_t slot) {
  if (step.reduces) reducer_(bytes_for(step).data(), scratch_[slot].bytes.data(), step.range.size);
}

}  // namespace ferry::detail
