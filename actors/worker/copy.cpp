#include "actors/worker/state.hpp"
#include "core/diagnostics/error.hpp"
#include "core/runtime/pending.hpp"
#include "ferry/worker.hpp"
#include "protocol/wire.hpp"

namespace ferry {
namespace {

using namespace detail;

class CopyOperation final : public Operation<Buffer, RecvError>, public Job {
 public:
  CopyOperation(Executor& executor, std::shared_ptr<WorkerState> worker, Bytes source,
                Buffer target) noexcept
      : Operation(executor),
        worker_(std::move(worker)),
        source_(std::move(source)),
        target_(std::move(target)) {}

 private:
  [[nodiscard]] std::string waits_for() const override {
    return fmt::format("a copy of {} bytes", source_.size());
  }

  void run() noexcept override {
    if (source_.size() != target_.size()) {
      const Errc code = source_.size() > target_.size() ? Errc::truncated : Errc::too_short;
      const Error error = make_error(code, "cannot copy {} bytes into a buffer of {}",
                                     source_.size(), target_.size());
      return end(RecvError(error, std::move(target_), source_.size()));
    }
    if (cancel_reason()) return end(RecvError(cancel_error("the copy"), std::move(target_)));
    if (Access::state(source_).via_gpu() || Access::state(target_).via_gpu()) return copy_by_gpu();
    const Part part = source_.bytes().subspan(copied_, std::min(source_.size() - copied_, slice));
    copy_bytes(target_.bytes().subspan(copied_).data(), part);
    copied_ += part.size();
    copied_ < source_.size() ? executor().schedule(*this) : end(std::move(target_));
  }

  void copy_by_gpu() {
    copy_.emplace(worker_->cuda().copier(), Access::state(target_), Access::state(source_),
                  [this](const Result<void>& copied) {
                    copied ? end(std::move(target_)) : fail_on_gpu(copied.error());
                  });
  }

  // If the GPU is still writing the buffer, do not return it to the caller. The GPU copy holds a
  // reference, and frees the buffer when it ends.
  void fail_on_gpu(const Error& error) noexcept {
    end(RecvError(error, worker_->cuda().copier().writes_to(Access::state(target_))
                             ? Buffer()
                             : std::move(target_)));
  }

  void on_cancel() noexcept override {
    if (!copy_ || worker_->cuda().copier().writes_to(Access::state(target_))) return;
    copy_.reset();
    executor().schedule(*this);
  }

  void end(Outcome outcome) noexcept {
    copy_.reset();
    source_ = {};
    complete(std::move(outcome));
  }

  std::shared_ptr<WorkerState> worker_;
  std::optional<gpu::AsyncCopy> copy_;
  Bytes source_;
  Buffer target_;
  std::size_t copied_ = 0;
};

}  // namespace

Future<Buffer, RecvError> Worker::copy(Bytes source, Buffer target) const {
  const auto begin = [](CopyOperation& copy) { copy.executor().schedule(copy); };
  return launch<CopyOperation>(executor(), begin, state_, std::move(source), std::move(target));
}

}  // namespace ferry
