#pragma once

#include <cstddef>

// An intrusive doubly linked list, so that queues on the message path allocate nothing.

namespace ferry::detail {

/// Base of objects that others point to, and that therefore stay where they are.
struct Immovable {
  Immovable() = default;
  Immovable(const Immovable&) = delete;
  Immovable& operator=(const Immovable&) = delete;
};

template <class T, class Role>
class List;

/// Membership of one intrusive list per `Role`. A node leaves its list when it is destroyed.
template <class Role>
class ListNode {
 public:
  ListNode() = default;
  ListNode(const ListNode&) = delete;
  ListNode& operator=(const ListNode&) = delete;
  ~ListNode() { unlink(); }

  [[nodiscard]] bool linked() const noexcept { return next_ != nullptr; }

  void unlink() noexcept {
    if (!linked()) return;
    previous_->next_ = next_;
    next_->previous_ = previous_;
    next_ = nullptr;
  }

 private:
  template <class, class>
  friend class List;

  ListNode* previous_ = nullptr;
  ListNode* next_ = nullptr;
};

/// An intrusive list. It owns nothing and never allocates.
template <class T, class Role = T>
class List {
 public:
  List() noexcept { root_.previous_ = root_.next_ = &root_; }
  List(const List&) = delete;
  List& operator=(const List&) = delete;
  ~List() {
    while (!empty()) root_.next_->unlink();
  }

  [[nodiscard]] bool empty() const noexcept { return root_.next_ == &root_; }

  /// These return null if there is no such item.
  [[nodiscard]] T* front() const noexcept { return item(root_.next_); }
  [[nodiscard]] T* back() const noexcept { return item(root_.previous_); }
  [[nodiscard]] T* after(const ListNode<Role>& node) const noexcept { return item(node.next_); }
  /// `visit` must not change the list.
  template <class Visit>
  void for_each(Visit visit) const {
    for (ListNode<Role>* node = root_.next_; node != &root_; node = node->next_)
      visit(*static_cast<const T*>(node));
  }

  /// Takes linear time.
  [[nodiscard]] std::size_t count() const noexcept {
    std::size_t nodes = 0;
    for_each([&nodes](const T& /*item*/) { ++nodes; });
    return nodes;
  }

  T* pop_front() noexcept {
    if (empty()) return nullptr;
    ListNode<Role>* first = root_.next_;
    root_.next_ = first->next_;
    root_.next_->previous_ = &root_;
    first->next_ = nullptr;
    return static_cast<T*>(first);
  }

  /// Appends `node`, after taking it out of the list that it was in, if any.
  void push_back(ListNode<Role>& node) noexcept { insert_before(root_, node); }

  static void insert_before(ListNode<Role>& position, ListNode<Role>& node) noexcept {
    node.unlink();
    node.previous_ = position.previous_;
    node.next_ = &position;
    position.previous_->next_ = &node;
    position.previous_ = &node;
  }

  static void remove(ListNode<Role>& node) noexcept { node.unlink(); }

  /// Moves every node of `other` to the end of this list.
  void append(List& other) noexcept {
    if (other.empty()) return;
    other.root_.next_->previous_ = root_.previous_;
    root_.previous_->next_ = other.root_.next_;
    other.root_.previous_->next_ = &root_;
    root_.previous_ = other.root_.previous_;
    other.root_.previous_ = other.root_.next_ = &other.root_;
  }

 private:
  T* item(ListNode<Role>* node) const noexcept {
    return node == &root_ ? nullptr : static_cast<T*>(node);
  }

  ListNode<Role> root_;
};

}  // namespace ferry::detail
