#include "services/group/collective/notices.hpp"

#include "actors/endpoint/messages/send_operation.hpp"
#include "core/memory/fields.hpp"
#include "services/group/deferred_call.hpp"

namespace ferry::detail {
namespace {

constexpr Tag notice_id = Tag(0).in(barrier_channel);

/// Enough to list a million ranks.
constexpr std::uint64_t largest_notice = std::uint64_t{8} << 20;

/// A lane that only calls nested 63 deep share, so the application's messages do not hold it up.
constexpr Routing notice_routing(Delivery::unordered, Routing::deepest);

class NoticeHandler final : public Handler {
 public:
  using Handler::handle;

  Handled handle(ActiveMessage& message, Executor& /*worker*/) noexcept override {
    std::string_view body = message.data.text();
    std::uint64_t id = 0;
    NoticeKind kind{};
    if (!take_field(body, id) || !take_field(body, kind)) return {};
    const auto group = GroupState::find(Access::state(message.sender)->worker(), id);
    const auto from = group ? group->rank_of(message.sender) : std::nullopt;
    if (!from) return {};
    kind == NoticeKind::broken ? group->collectives.on_notice(body)
                               : group->shrinking.on_notice(*from, kind, body);
    return {};
  }
};

}  // namespace

void serve_notices(WorkerState& worker) {
  worker.set_handler(notice_id, {std::make_shared<NoticeHandler>(), false, largest_notice});
}

void send_notice(const GroupState& group, const Endpoint& connection, NoticeKind kind,
                 std::string_view body) {
  EndpointState& endpoint = *Access::state(connection);
  if (endpoint.session().refusal()) return;
  Bytes notice = Bytes::copy_of(pack(group.id, kind).append(body));
  Contents contents(Spaces::into(Space::active, notice_id), notice.bytes());
  contents.routing = notice_routing;
  ignore(SendOperation<Bytes, Error>::send_here(endpoint, contents, std::move(notice)));
}

Future<void> connection_made(GroupState& group, int rank) {
  const auto call = [](const Result<const Endpoint*>& connection, Executor& executor) {
    return connection ? ready_future<void>(executor)
                      : ready_future<void>(executor, connection.error());
  };
  return with_member<void, Error>(group, rank, false, call);
}

}  // namespace ferry::detail
