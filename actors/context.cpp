#include "ferry/context.hpp"

#include "actors/context_state.hpp"
#include "ferry/try.hpp"
#include "ferry/version.hpp"

namespace ferry {

using detail::live;

VersionNumbers version_numbers() noexcept {
  return {FERRY_VERSION_MAJOR, FERRY_VERSION_MINOR, FERRY_VERSION_PATCH};
}

std::string_view version() noexcept { return FERRY_VERSION_TEXT; }

int wire_version() noexcept { return detail::newest_wire_version; }

Result<Context> Context::create(const Config& config) {
  FERRY_TRY(auto state, detail::ContextState::create(config, detail::start_runtime));
  return Context(std::move(state));
}

Context::~Context() {
  if (!state_) return;
  if (auto outcome = state_->shutdown(); !outcome)
    state_->log.error("{}", outcome.error().message());
}

Result<Worker> Context::spawn_worker() const { return live(state_, "Context").add_worker(false); }

Result<Worker> Context::local_worker() const { return live(state_, "Context").add_worker(true); }

Result<void> Context::shutdown() && {
  const auto state = std::move(state_);
  return live(state, "Context").shutdown();
}

Result<void> Context::checked_shutdown() {
  FERRY_TRY(live(state_, "Context").check_all_closed());
  return std::move(*this).shutdown();
}

ContextInfo Context::describe() const { return live(state_, "Context").describe(); }

std::vector<Setting> Context::settings() const { return live(state_, "Context").settings.listing; }

std::vector<TransportInfo> Context::transports() const {
  return live(state_, "Context").transports;
}

}  // namespace ferry
