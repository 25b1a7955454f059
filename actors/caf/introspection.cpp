#include "actors/caf/introspection.hpp"

namespace ferry::detail {
namespace {

/// Reads an actor's tables of response handlers. They are protected, hence the derived class.
struct ResponseTables : caf::scheduled_actor {
  static std::vector<caf::message_id> ids_in(caf::scheduled_actor& actor) {
    std::vector<caf::message_id> ids;
    for (const auto& entry : actor.*&ResponseTables::awaited_responses_)
      ids.push_back(std::get<0>(entry));
    for (const auto& entry : actor.*&ResponseTables::multiplexed_responses_)
      ids.push_back(entry.first);
    return ids;
  }
};

#if CAF_MAJOR_VERSION == 0

/// Runs a function on an actor's thread, for which CAF 0.17 has no message. This element poses as
/// the response to a request that was never made. The actor drops such a response on its own
/// thread, and the destructor calls the function.
class CallOnDrop final : public caf::mailbox_element {
 public:
  CallOnDrop(caf::scheduled_actor& actor, std::function<void()> call)
      : mailbox_element(nullptr, unused_id(), {}), actor_(actor), call_(std::move(call)) {}
  ~CallOnDrop() override {
    if (!actor_.mailbox().closed()) call_();
  }

  caf::type_erased_tuple& content() override { return content_; }
  [[nodiscard]] const caf::type_erased_tuple& content() const override { return content_; }
  caf::message move_content_to_message() override { return content_; }
  [[nodiscard]] caf::message copy_content_to_message() const override { return content_; }

 private:
  static caf::message_id unused_id() {
    return caf::make_message_id(caf::message_id::request_id_mask)
        .with_normal_priority()
        .response_id();
  }

  caf::scheduled_actor& actor_;
  std::function<void()> call_;
  caf::message content_ = caf::make_message(false);
};

void run_in(caf::scheduled_actor& actor, std::function<void()> call) {
  actor.enqueue(caf::mailbox_element_ptr(new CallOnDrop(actor, std::move(call))), nullptr);
}

#else

void run_in(caf::scheduled_actor& actor, std::function<void()> call) {
  deliver(actor.ctrl(), nullptr, caf::make_message_id(),
          caf::make_message(caf::make_action(std::move(call))));
}

#endif

}  // namespace

void list_awaited_requests(const caf::strong_actor_ptr& actor, OnAwaited report) {
  auto* scheduled = dynamic_cast<caf::scheduled_actor*>(actor->get());
  if (scheduled == nullptr) return;
  run_in(*scheduled,
         [scheduled, report = std::move(report)] { report(ResponseTables::ids_in(*scheduled)); });
}

bool is_idle(const caf::strong_actor_ptr& actor) {
  if (auto* scheduled = dynamic_cast<caf::scheduled_actor*>(actor->get()))
    return scheduled->mailbox().blocked();
  auto* blocking = dynamic_cast<caf::blocking_actor*>(actor->get());
  return blocking != nullptr && blocking->mailbox().blocked();
}

}  // namespace ferry::detail
