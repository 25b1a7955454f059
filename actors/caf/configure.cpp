// Adds what Ferry needs to a CAF system: a node id, Ferry's message types and its error category.

#include <unistd.h>

#include <caf/thread_hook.hpp>
#include <mutex>

#include "actors/caf/compat.hpp"
#include "core/diagnostics/error.hpp"
#include "core/diagnostics/text.hpp"
#include "ferry/actor.hpp"
#include "ferry/cluster.hpp"

#if CAF_MAJOR_VERSION > 0
#include <caf/detail/actor_system_access.hpp>
#endif

namespace ferry {
namespace detail {
namespace {

std::string configured_mark() { return "ferry-configured"; }

/// Gives the system a random node id. Without `caf::io` a system has none, and CAF has no public
/// way to set one. This is a thread hook because hooks are initialised before any actor exists, and
/// use none of the system's module slots.
struct NodeNaming final : caf::thread_hook {
  void init(caf::actor_system& system) override {
    caf::node_id::default_data::host_id_type random{};
    if (::getentropy(random.data(), random.size()) != 0)
      throw std::system_error(errno, std::generic_category(), "cannot make a node id");
    const caf::node_id id = caf::make_node_id(static_cast<std::uint32_t>(::getpid()), random);
#if CAF_MAJOR_VERSION == 0
    const_cast<caf::node_id&>(system.node()) = id;
  }
  void thread_started() override {}
#else
    caf::detail::actor_system_access(system).node(id);
  }
  void thread_started(caf::thread_owner /*owner*/) override {}
#endif
  void thread_terminates() override {}
};

#if CAF_MAJOR_VERSION == 0

constexpr auto own_category = caf::atom("ferry");
constexpr auto exit_category = caf::atom("exit");
constexpr auto system_category = caf::atom("system");

caf::error own_error(Errc code, caf::message context) {
  return {static_cast<std::uint8_t>(code), own_category, std::move(context)};
}

// Registers only the types that can go to another node. If the process-local types were registered,
// the serializer would send them as empty values instead of failing.
void add_own_types(caf::actor_system_config& config) {
  config.add_message_type<Bytes>("ferry::Bytes");
  config.add_message_type<BufferCell>("ferry::BufferCell");
  config.add_message_type<TensorCell>("ferry::TensorCell");
  config.add_message_type<MemberEvent>("ferry::MemberEvent");
  config.add_message_type<MemberInfo>("ferry::MemberInfo");
  config.add_error_category(
      own_category, [](std::uint8_t code, caf::atom_value, const caf::message& context) {
        return to_string(from_caf_error(caf::error(code, own_category, context)));
      });
}

#else

constexpr auto own_category = caf::type_id_v<Errc>;
constexpr auto exit_category = caf::type_id_v<caf::exit_reason>;
constexpr auto system_category = caf::type_id_v<caf::sec>;

caf::error own_error(Errc code, caf::message context) { return {code, std::move(context)}; }

void add_own_types(caf::actor_system_config& /*config*/) { register_own_types(); }

#endif

}  // namespace

#if CAF_MAJOR_VERSION > 0
// CAF's global type table must not be resized while a system runs. Ferry's type ids are high, so
// once they are registered the table is already large enough for any block of lower ids.
void register_own_types() {
  static std::once_flag once;
  std::call_once(once, [] {
    caf::core::init_global_meta_objects();
    caf::init_global_meta_objects<caf::id_block::ferry>();
    caf::init_global_meta_objects<caf::id_block::ferry_cluster>();
  });
}
#endif

bool is_configured(const caf::actor_system& system) {
  return system.config().content.count(configured_mark()) > 0;
}

}  // namespace detail

void configure(caf::actor_system_config& config) {
  detail::add_own_types(config);
  config.content[detail::configured_mark()] = caf::config_value(true);
  config.add_thread_hook<detail::NodeNaming>();
}

caf::error to_caf_error(const Error& error) {
#if CAF_MAJOR_VERSION > 0
  detail::register_own_types();
#endif
  const std::int32_t number =
      error.error_code().category() == std::generic_category() ? error.error_code().value() : 0;
  return detail::own_error(error.code(), caf::make_message(error.message(), number));
}

Error from_caf_error(const caf::error& error) {
  if (!error) return {Errc::closed, "the actor exited"};
  const caf::message& context = error.context();
  if (error.category() == detail::own_category &&
      context.match_elements<std::string, std::int32_t>()) {
    return {static_cast<Errc>(error.code()), context.get_as<std::string>(0),
            std::error_code(context.get_as<std::int32_t>(1), std::generic_category())};
  }
  Errc code = Errc::system;
  if (error == caf::sec::request_timeout) code = Errc::timed_out;
  if (error == caf::sec::request_receiver_down || error == caf::exit_reason::user_shutdown)
    code = Errc::closed;
  if (error == caf::exit_reason::remote_link_unreachable) code = Errc::peer_lost;
  const bool exit = error.category() == detail::exit_category;
  if (!exit && error.category() != detail::system_category)
    return detail::make_error(code, "CAF reported {}", detail::printable(caf::to_string(error)));
  std::string text = exit ? to_string(static_cast<caf::exit_reason>(error.code()))
                          : to_string(static_cast<caf::sec>(error.code()));
  text.erase(0, text.rfind(':') + 1);
  if (context.match_elements<std::string>())
    text += ": " + detail::printable(context.get_as<std::string>(0));
  return detail::make_error(code, "CAF reported {}", text);
}

}  // namespace ferry
