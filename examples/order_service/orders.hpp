#pragma once

#include <cstdint>
#include <ferry/topic.hpp>
#include <string>
#include <vector>

// A service that gives each order a ticket, and outlives its node. Three rules make that so:
//
// - The service answers only after a journal on another node has the order, and each new
//   incarnation starts from that journal. In production the journal would be a database.
// - Each incarnation opens the journal for a new epoch, and the journal refuses older ones. So an
//   incarnation that was only frozen cannot write behind its successor's back.
// - A client that gets no answer asks again. An order that is known keeps its ticket.

namespace orders {

/// An order's ticket is its index.
struct Book {
  std::int64_t epoch = 0;
  std::vector<std::string> orders;
};

template <class Inspector>
auto inspect(Inspector& inspector, Book& book) {
  return ferry::inspect_fields(inspector, book.epoch, book.orders);
}

/// Answers `open_atom` with the `Book` of a new epoch, and `(epoch, order)` with the order's
/// ticket. It publishes each order that it records.
caf::behavior journal(caf::event_based_actor* self, const std::shared_ptr<ferry::Topic>& recorded);

/// Answers an order with its ticket, and `get_atom` with its `Book`.
caf::behavior service(caf::event_based_actor* self, caf::actor journal);

/// The process that the user starts, and the three that it starts in turn.
ferry::Result<void> run_front();
ferry::Result<void> run_member(const std::string& directory, const std::string& name);

/// A context that knows `Book`, and in which other members can spawn the "service".
ferry::Result<ferry::Context> make_context();

}  // namespace orders

// NOLINTBEGIN(readability-identifier-naming)
CAF_BEGIN_TYPE_ID_BLOCK(orders, caf::first_custom_type_id)
CAF_ADD_TYPE_ID(orders, (orders::Book))
CAF_ADD_ATOM(orders, orders, open_atom, "o_open")
CAF_ADD_ATOM(orders, orders, get_atom, "o_get")
CAF_END_TYPE_ID_BLOCK(orders)
// NOLINTEND(readability-identifier-naming)
