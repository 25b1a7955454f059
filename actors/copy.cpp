#include "actors/protocol/wire.hpp"
#include "core/error.hpp"
#include "core/pending.hpp"
#include "ferry/worker.hpp"

namespace ferry {
namespace {

using namespace detail;

class CopyOperation final : public Operation<Buffer, RecvError>, public Job {
 public:
  CopyOperation(Executor& executor, Bytes source, Buffer target) noexcept
      : Operation(executor), source_(std::move(source)), target_(std::move(target)) {}

 private:
  void run() noexcept override {
    if (source_.size() != target_.size()) {
      const Errc code = source_.size() > target_.size() ? Errc::truncated : Errc::too_short;
      const Error error = make_error(code, "cannot copy {} bytes into a buffer of {}",
                                     source_.size(), target_.size());
      return end(RecvError(error, std::move(target_), source_.size()));
    }
    if (cancel_reason()) return end(RecvError(cancel_error("the copy"), std::move(target_)));
    const Part part = source_.bytes().subspan(copied_, std::min(source_.size() - copied_, slice));
    copy_bytes(target_.bytes().subspan(copied_).data(), part);
    copied_ += part.size();
    copied_ < source_.size() ? executor().schedule(*this) : end(std::move(target_));
  }

  void end(Outcome outcome) noexcept {
    source_ = {};
    complete(std::move(outcome));
  }

  Bytes source_;
  Buffer target_;
  std::size_t copied_ = 0;
};

}  // namespace

Future<Buffer, RecvError> Worker::copy(Bytes source, Buffer target) const {
  const auto begin = [](CopyOperation& copy) { copy.executor().schedule(copy); };
  return launch<CopyOperation>(executor(), begin, std::move(source), std::move(target));
}

}  // namespace ferry
