#pragma once

#include "services/remote/node.hpp"

// Gets a direct route to a node. Every call works from any thread.

namespace ferry::detail {

class EndpointState;

/// Dials the address of `other`, unless it has a direct route or is being dialled. The outcome
/// reaches its proxies.
void dial_node(const std::shared_ptr<Node>& node, const caf::node_id& other);

/// If `endpoint` leads to a node whose handles have lost their route, they go on by it.
void resume_node_on(const std::shared_ptr<Node>& node, EndpointState& endpoint);

/// Done on `loop` when the dial of `other` that is under way has ended, or at once if none is.
Future<void> dial_ended(const std::shared_ptr<Node>& node, const caf::node_id& other, Loop& loop);

/// A direct connection to `other`, dialled if there is none.
Task<Result<Endpoint>> connect_to_node(std::shared_ptr<Node> node, caf::node_id other,
                                       Ref<Loop> loop);

/// Flushes the messages that wait for a dial from `worker`. Not valid if none do.
Future<void> flush_held_messages(const std::shared_ptr<Node>& node, WorkerState& worker);

}  // namespace ferry::detail
