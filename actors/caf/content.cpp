#include "actors/caf/content.hpp"

#include "actors/caf/recycled.hpp"

namespace ferry::detail {

#if CAF_MAJOR_VERSION == 0

namespace {

/// Unlike CAF's own element for a message, its memory is recycled, and it shows the values to
/// the actor's handlers directly.
class ContentElement final : public caf::mailbox_element, public Recycled {
 public:
  ContentElement(caf::strong_actor_ptr from, caf::message_id id, SharedContent content)
      : content_(std::move(content)) {
    sender = std::move(from);
    mid = id;
  }

  // CAF's handlers ask whether the values are shared before they change them.
  Content& content() override { return const_cast<Content&>(std::as_const(*this).content()); }
  [[nodiscard]] const Content& content() const override { return content_ ? *content_ : nothing(); }
  caf::message move_content_to_message() override { return caf::message(std::move(content_)); }
  [[nodiscard]] caf::message copy_content_to_message() const override {
    return caf::message(content_);
  }

 private:
  // Never destroyed: the actors of a static `Context` may still need it.
  [[gnu::noinline]] static const Content& nothing() {
    static const auto* const empty = new caf::message;
    return *empty;
  }

  SharedContent content_;
};
static_assert(sizeof(ContentElement) <= Recycled::block_size);

}  // namespace

caf::mailbox_element_ptr element_with(caf::strong_actor_ptr sender, caf::message_id id,
                                      SharedContent content) {
  return caf::mailbox_element_ptr(new ContentElement(std::move(sender), id, std::move(content)));
}

#else

caf::mailbox_element_ptr element_with(caf::strong_actor_ptr sender, caf::message_id id,
                                      SharedContent content) {
  return caf::make_mailbox_element(std::move(sender), id, std::move(content));
}

#endif

}  // namespace ferry::detail
