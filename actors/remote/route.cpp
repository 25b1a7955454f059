// A route's life, and its way out.

#include "actors/remote/route.hpp"

#include "actors/runtime.hpp"
#include "actors/send_operation.hpp"
#include "core/units.hpp"

namespace ferry::detail {
namespace {

constexpr std::chrono::milliseconds sweep_interval{500};

}  // namespace

Route::Route(EndpointState& endpoint, std::shared_ptr<Node> its_node)
    : loop(endpoint.loop),
      node(std::move(its_node)),
      peer_name(endpoint.peer_address),
      most_backlog(endpoint.worker->context->settings.send_queue_bytes),
      endpoint_(&endpoint),
      next_sweep_([this] { post([this] { sweep(); }); }),
      peer_limit_(endpoint.worker->context->settings.max_actor_message) {}

Result<std::shared_ptr<Route>> Route::of(EndpointState& endpoint) {
  if (!endpoint.rider) {
    const auto runtime = endpoint.worker->context->runtime_if_any.lock();
    if (!runtime || endpoint.worker->torn_down) return worker_stopped_error();
    const auto route = std::make_shared<Route>(endpoint, runtime->node());
    endpoint.rider = route;
    route->tell({PacketKind::hello,
                 {route->peer_limit_},
                 {0, route->node->system.node()},
                 caf_wire_version});
    if (!endpoint.open) endpoint.loop.schedule(endpoint.dispatcher);
  }
  auto route = std::static_pointer_cast<Route>(endpoint.rider);
  if (const auto& ending = route->ending_) return *ending;
  return route;
}

ActorKey Route::key_of(const caf::strong_actor_ptr& actor) const {
  if (!actor) return {};
  return {actor->id(), actor->node() == node->system.node() ? caf::node_id() : actor->node()};
}

Result<std::vector<Attachment>> Route::take_within_limit(PacketWriter& writer) const {
  const std::uint64_t size = writer.bytes().size();
  if (size <= peer_limit_ && !writer.has_attachments()) return std::vector<Attachment>();
  auto attachments = size <= peer_limit_ ? writer.take_attachments(peer_limit_ - size)
                                         : make_error(Errc::truncated, "it has {} bytes", size);
  if (attachments) return attachments;
  return attachments.error().within(fmt::format(
      "the message is past the peer's max_actor_message of {}", format_size(peer_limit_)));
}

caf::error Route::ending_for_requests() const {
  // The session ends first, and the route only when all that had arrived is delivered.
  if (loop->is_current() && !has_ended()) {
    if (const auto& refusal = endpoint_->session.refusal()) return to_caf_error(*refusal);
  }
  const std::lock_guard lock(ending_mutex_);
  return ending_ ? to_caf_error(*ending_) : caf::error(caf::sec::request_receiver_down);
}

Result<void> Route::try_tell(const Packet& packet) {
  if (!is_open()) return {};
  PacketWriter writer;
  FERRY_TRY(writer.write(node->system, packet));
  FERRY_TRY(auto attachments, take_within_limit(writer));
  send(attachments, Bytes::copy_of(writer.bytes()));
  return {};
}

void Route::send_bytes(Tag id, std::span<const std::byte> header, Bytes data) {
  const Contents contents(Spaces::into(Space::active, id), Access::state(data), header);
  if (endpoint_->session.try_send(contents)) return endpoint_->worker->drop_later(std::move(data));
  SendOperation<Bytes, Error>::send_here(*endpoint_, contents, std::move(data));
}

void Route::send(std::vector<Attachment>& attachments, Bytes packet) {
  if (!is_open()) return;
  for (Attachment& attachment : attachments)
    send_bytes(attachment_id, ByteSpan(attachment.header).get(), std::move(attachment.data));
  send_bytes(packet_id, {}, std::move(packet));
}

void Route::send_copy(std::span<const std::byte> packet) {
  if (!endpoint_->session.try_send(Spaces::into(Space::active, packet_id), packet))
    send_bytes(packet_id, {}, Bytes::copy_of(packet));
}

void Route::keep_open() {
  if (has_ended() || handle_) return;
  handle_ = endpoint_->handle();
  loop->start(next_sweep_, Clock::now() + sweep_interval);
}

// CAF does not tell when the last handle to an actor has gone, short of destroying it.
void Route::sweep() {
  if (has_ended()) return;
  outbox.forget_exited_requesters();
  imports.sweep();
  exports.sweep();
  if (imports.empty() && exports.empty() && inquiries.empty() && !outbox.has_requests())
    return handle_.reset();
  loop->start(next_sweep_, Clock::now() + sweep_interval);
}

void Route::on_drained() noexcept {
  if (const auto& ending = has_ended() ? std::nullopt : endpoint_->session.ending()) end(*ending);
}

void Route::end(const Error& ending) {
  const auto alive = shared_from_this();
  {
    const std::lock_guard lock(ending_mutex_);
    ending_ = ending;
  }
  endpoint_ = nullptr;
  next_sweep_.stop();
  attachments_.clear();
  inquiries.end(ending);
  outbox.fail_requests(to_caf_error(ending));
  imports.terminate_all();
  exports.clear();
  handle_.reset();
}

}  // namespace ferry::detail
