#pragma once

#include <caf/actor_registry.hpp>
#include <caf/all.hpp>
#include <memory>

// The parts of CAF that the public templates use, behind names that are the same for CAF 0.17 and
// 1.x. CAF_VERSION cannot tell those apart, because in 1.1.0 it is an octal number.

namespace ferry::detail {

#if CAF_MAJOR_VERSION == 0

static_assert(CAF_MINOR_VERSION == 17, "Ferry needs CAF 0.17 or 1.1");

using CafContext = caf::execution_unit;
using Enqueued = void;
using Sink = caf::serializer;
using ByteSource = caf::deserializer;

template <class Inspector>
inline constexpr bool is_loading = Inspector::writes_state;

template <class Signature>
struct SignatureFor;
template <class... Answer, class... Message>
struct SignatureFor<caf::result<Answer...>(Message...)> {
  using Type = typename caf::replies_to<Message...>::template with<Answer...>;
};

template <class Inspector, class... Fields>
typename Inspector::result_type inspect_each(Inspector& inspector, Fields&... fields) {
  return inspector(fields...);
}

/// Inspects `field`, and fails unless `check()` holds afterwards.
template <class Inspector, class Field, class Check>
typename Inspector::result_type inspect_checked(Inspector& inspector, Field& field, Check check) {
  const auto run_check = [&check]() -> caf::error {
    return check() ? caf::error() : caf::error(caf::sec::invalid_argument);
  };
  return inspector(field, caf::meta::save_callback(run_check), caf::meta::load_callback(run_check));
}

template <class Inspector, class T>
caf::error run_inspector(Inspector& inspector, T& object) {
  return inspector(object);
}

template <class IdBlock>
void register_types(caf::actor_system_config& config) {
  config.add_message_types<IdBlock>();
}

#else

using CafContext = caf::scheduler;
using Enqueued = bool;
using Sink = caf::binary_serializer;
using ByteSource = caf::binary_deserializer;

template <class Inspector>
inline constexpr bool is_loading = Inspector::is_loading;

template <class Signature>
struct SignatureFor {
  using Type = Signature;
};

template <class Inspector, class... Fields>
bool inspect_each(Inspector& inspector, Fields&... fields) {
  return inspector.begin_tuple(sizeof...(fields)) && (inspector.apply(fields) && ...) &&
         inspector.end_tuple();
}

template <class Inspector, class Field, class Check>
bool inspect_checked(Inspector& inspector, Field& field, Check check) {
  if (!inspector.apply(field)) return false;
  if (check()) return true;
  inspector.emplace_error(caf::sec::invalid_argument);
  return false;
}

template <class Inspector, class T>
caf::error run_inspector(Inspector& inspector, T& object) {
  if (inspector.apply(object)) return {};
  return inspector.get_error().or_else(caf::sec::runtime_error);
}

/// Registers CAF's types and Ferry's, once for the process.
void register_own_types();

template <class IdBlock>
void register_types(caf::actor_system_config& /*config*/) {
  register_own_types();
  caf::init_global_meta_objects<IdBlock>();
}

#endif

/// An actor that always runs on the execution unit `home`, whichever thread sends to it.
template <class Base>
class Pinned final : public Base {
 public:
  template <class... Args>
  Pinned(caf::actor_config& config, std::shared_ptr<CafContext> home, Args&&... args)
      : Base(config, std::forward<Args>(args)...), home_(std::move(home)) {}

  using Base::enqueue;
  Enqueued enqueue(caf::mailbox_element_ptr element, CafContext* /*context*/) override {
    return Base::enqueue(std::move(element), home_.get());
  }

  void launch(CafContext* /*context*/, bool lazy, bool hide) override {
    Base::launch(home_.get(), lazy, hide);
  }

 private:
  std::shared_ptr<CafContext> home_;
};

}  // namespace ferry::detail
