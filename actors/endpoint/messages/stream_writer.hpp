#pragma once

#include <optional>

#include "ferry/error.hpp"

namespace ferry::detail {

/// The writing side of an endpoint's stream. Writes are ordinary sends, so this class only records
/// whether more writes are allowed.
class StreamWriter {
 public:
  /// The error that further writes fail with. Empty while writing is allowed.
  [[nodiscard]] const std::optional<Error>& refusal() const noexcept { return refusal_; }

  void on_finish() { refusal_.emplace(Errc::closed, "the stream was finished on this side"); }
  void on_finish_cancelled() noexcept { refusal_.reset(); }

  /// Refuses further writes. The application has not seen this failure, so a later write would
  /// leave an unnoticed gap in the stream.
  void on_dropped_write_failed(const Error& error) {
    if (!refusal_)
      refusal_ = error.within("an earlier write to the stream failed, and its future was dropped");
  }

 private:
  std::optional<Error> refusal_;
};

}  // namespace ferry::detail
