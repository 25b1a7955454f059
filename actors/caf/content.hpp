#pragma once

#include "ferry/detail/caf.hpp"

// The values of a CAF message, apart from the message. In CAF 0.17 each move or destruction of a
// `caf::message` is a call into the library, and a mailbox element need not hold one at all.

namespace ferry::detail {

#if CAF_MAJOR_VERSION == 0

using Content = caf::type_erased_tuple;
/// Null for an empty message.
using SharedContent = caf::detail::message_data::cow_ptr;

inline SharedContent content_of(caf::message message) { return std::move(message.vals()); }

/// These two are for content that is not null.
inline const Content& view_of(const SharedContent& content) { return *content; }
inline bool is_last_copy(const SharedContent& content) { return content->unique(); }

#else

using Content = caf::message;
using SharedContent = caf::message;

inline SharedContent content_of(caf::message message) { return message; }
inline const Content& view_of(const SharedContent& content) { return content; }
inline bool is_last_copy(const SharedContent& content) { return content.unique(); }

#endif

caf::mailbox_element_ptr element_with(caf::strong_actor_ptr sender, caf::message_id id,
                                      SharedContent content);

}  // namespace ferry::detail
