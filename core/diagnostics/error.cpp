#include "core/diagnostics/error.hpp"

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <ostream>

#include "ferry/detail/future_errors.hpp"
#include "ferry/detail/panic.hpp"

namespace ferry {
namespace {

class Category final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "ferry"; }
  [[nodiscard]] std::string message(int code) const override {
    return std::string(to_string(static_cast<Errc>(code)));
  }
};

}  // namespace

std::string_view to_string(Errc code) noexcept {
  switch (code) {
    case Errc::cancelled: return "cancelled";
    case Errc::timed_out: return "timed_out";
    case Errc::closed: return "closed";
    case Errc::peer_closed: return "peer_closed";
    case Errc::peer_lost: return "peer_lost";
    case Errc::refused: return "refused";
    case Errc::unauthorized: return "unauthorized";
    case Errc::protocol_error: return "protocol_error";
    case Errc::truncated: return "truncated";
    case Errc::too_short: return "too_short";
    case Errc::queue_full: return "queue_full";
    case Errc::invalid_argument: return "invalid_argument";
    case Errc::unsupported: return "unsupported";
    case Errc::out_of_memory: return "out_of_memory";
    case Errc::would_deadlock: return "would_deadlock";
    case Errc::exception: return "exception";
    case Errc::system: return "system";
    case Errc::not_found: return "not_found";
    case Errc::wrong_type: return "wrong_type";
    case Errc::end_of_stream: return "end_of_stream";
  }
  return "unknown";
}

std::error_code make_error_code(Errc code) noexcept {
  static const Category category;
  return {static_cast<int>(code), category};
}

Error::Error(Errc code, std::string message, std::error_code cause)
    : details_(std::make_shared<Details>(Details{code, {}, cause, std::move(message)})) {}

std::error_code Error::error_code() const noexcept {
  return details_->cause ? details_->cause : make_error_code(code());
}

Error Error::within(std::string_view context) const {
  Error wider = *this;
  wider.details_ = std::make_shared<Details>(
      Details{code(), cause(), details_->cause, fmt::format("{}: {}", context, message())});
  return wider;
}

std::string to_string(const Error& error) {
  return fmt::format("{}: {}", to_string(error.code()), error.message());
}

std::ostream& operator<<(std::ostream& out, Errc code) { return out << to_string(code); }

std::ostream& operator<<(std::ostream& out, const Error& error) { return out << to_string(error); }

namespace detail {

Error Refusals::because_of(Errc cause, const std::string& message) {
  Error refusal(Errc::refused, {});
  refusal.details_ =
      std::make_shared<Error::Details>(Error::Details{Errc::refused, cause, {}, message});
  return refusal;
}

void panic(std::string_view what, std::string_view cause) noexcept {
  const auto line = fmt::format("ferry: {}{}{}\n", what, cause.empty() ? "" : ": ", cause);
  std::fputs(line.c_str(), stderr);
  std::abort();
}

void panic(std::string_view what, const Error& cause) noexcept { panic(what, to_string(cause)); }

Error os_error(std::string_view action, int number, Errc code) {
  const std::error_code cause(number, std::generic_category());
  return {code, fmt::format("{}: {}", action, cause.message()), cause};
}

Error current_exception_error(std::string_view thrower) {
  try {
    throw;
  } catch (const std::exception& thrown) {
    return make_error(Errc::exception, "{} threw: {}", thrower, thrown.what());
  } catch (...) {
    return make_error(Errc::exception, "{} threw something that is no std::exception", thrower);
  }
}

Error worker_stopped_error() { return {Errc::closed, "the worker has stopped"}; }

Error inherited_error() {
  return {Errc::closed, "the context belongs to the process that forked this one; create another"};
}

Error would_deadlock_error() {
  return {Errc::would_deadlock,
          "code that a worker is running cannot block; use co_await or then()"};
}

}  // namespace detail
}  // namespace ferry
