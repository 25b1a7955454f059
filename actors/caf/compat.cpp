#include "actors/caf/compat.hpp"

#include <algorithm>
#include <thread>

#include "actors/tree.hpp"
#include "core/error.hpp"
#include "ferry/actor.hpp"

namespace ferry::detail {

struct Resume {
  std::function<void()> call;
};

}  // namespace ferry::detail

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(ferry::detail::Resume)

namespace ferry {
namespace detail {
namespace {

constexpr auto error_category = caf::atom("ferry");

// Work stealing polls, which would cost an idle context several hundred wake-ups a second.
caf::actor_system_config& configure(caf::actor_system_config& config) {
  config.set("scheduler.policy", caf::atom("sharing"));
  config.set("scheduler.max-threads", std::clamp(std::thread::hardware_concurrency(), 2U, 4U));
  config.add_error_category(
      error_category, [](std::uint8_t code, caf::atom_value, const caf::message& context) {
        return to_string(from_caf_error(caf::error(code, error_category, context)));
      });
  return config;
}

}  // namespace

ActorRuntime::ActorRuntime() : system_(configure(config_)) { release_runtime_on_this_thread(); }

// CAF's hold is a thread-local pointer. When the thread ends that is released but not cleared, and
// a static context shuts down later still. So it is cleared first, by an object that is younger.
void release_runtime_at_thread_end() {
  struct Release : Immovable {
    ~Release() { caf::logger::set_current_actor_system(nullptr); }
  };
  caf::logger::current_logger();
  thread_local const Release release;
}

void release_runtime_on_this_thread() {
  release_runtime_at_thread_end();
  caf::logger::set_current_actor_system(nullptr);
}

ExitWatch::ExitWatch(caf::strong_actor_ptr actor, std::function<void()> on_exit)
    : actor_(std::move(actor)) {
  struct Attached final : caf::attachable {
    Attached(const ExitWatch* its_watch, std::function<void()> callback)
        : watch(its_watch), call(std::move(callback)) {}
    void actor_exited(const caf::error& /*reason*/, caf::execution_unit* /*host*/) override {
      call();
    }
    bool matches(const token& what) override {
      return what.subtype == token::anonymous && what.ptr == watch;
    }
    const ExitWatch* watch;
    std::function<void()> call;
  };
  if (actor_) actor_->get()->attach(std::make_unique<Attached>(this, std::move(on_exit)));
}

ExitWatch::~ExitWatch() {
  if (actor_) actor_->get()->detach({caf::attachable::token::anonymous, this});
}

Result<std::shared_ptr<ActorRuntime>> start_runtime() {
  try {
    return std::make_shared<ActorRuntime>();
  } catch (const std::exception& failure) {
    return make_error(Errc::system, "cannot start CAF: {}", failure.what());
  }
}

}  // namespace detail

std::string_view caf_version() noexcept {
  static const std::string text =
      fmt::format("{}.{}.{}", CAF_MAJOR_VERSION, CAF_MINOR_VERSION, CAF_PATCH_VERSION);
  return text;
}

caf::error to_caf_error(const Error& error) {
  const std::int32_t number =
      error.error_code().category() == std::generic_category() ? error.error_code().value() : 0;
  return {static_cast<std::uint8_t>(error.code()), detail::error_category,
          caf::make_message(error.message(), number)};
}

Error from_caf_error(const caf::error& error) {
  if (!error) return {Errc::closed, "the actor exited"};
  const caf::message& context = error.context();
  if (error.category() == detail::error_category &&
      context.match_elements<std::string, std::int32_t>()) {
    return {static_cast<Errc>(error.code()), context.get_as<std::string>(0),
            std::error_code(context.get_as<std::int32_t>(1), std::generic_category())};
  }
  Errc code = Errc::system;
  if (error == caf::sec::request_timeout) code = Errc::timed_out;
  if (error == caf::sec::request_receiver_down || error == caf::exit_reason::user_shutdown)
    code = Errc::closed;
  std::string name = caf::to_string(error);
  if (error.category() == caf::atom("exit"))
    name = to_string(static_cast<caf::exit_reason>(error.code()));
  if (error.category() == caf::atom("system"))
    name = to_string(static_cast<caf::sec>(error.code()));
  return detail::make_error(code, "CAF reported {}", name);
}

// The continuation comes as the response to a request that was never sent.
std::function<void(std::function<void()>)> in_actor(caf::scheduled_actor* self) {
  const auto id = self->new_request_id(caf::message_priority::normal).response_id();
  self->add_multiplexed_response_handler(
      id, caf::behavior{[](const detail::Resume& resume) { resume.call(); }});
  return [actor = caf::strong_actor_ptr(self->ctrl()), id](std::function<void()> call) {
    actor->enqueue(nullptr, id, caf::make_message(detail::Resume{std::move(call)}), nullptr);
  };
}

}  // namespace ferry
