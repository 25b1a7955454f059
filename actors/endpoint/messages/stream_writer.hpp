#pragma once

#include <optional>

#include "ferry/error.hpp"

namespace ferry::detail {

/// The writing side of an endpoint's stream. Writes are ordinary sends, so all that it keeps is
/// whether more of them are allowed.
class StreamWriter {
 public:
  /// Why nothing more can be written, if that is so.
  [[nodiscard]] const std::optional<Error>& refusal() const noexcept { return refusal_; }

  void on_finish() { refusal_.emplace(Errc::closed, "the stream was finished on this side"); }
  void on_finish_cancelled() noexcept { refusal_.reset(); }

  /// Nobody has seen this failure, so a later write would leave a gap that nobody knows of.
  void on_dropped_write_failed(const Error& error) {
    if (!refusal_)
      refusal_ = error.within("an earlier write to the stream failed, and its future was dropped");
  }

 private:
  std::optional<Error> refusal_;
};

}  // namespace ferry::detail
