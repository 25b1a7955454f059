#include "python/native/completions.hpp"

#include <sys/eventfd.h>

#include "python/native/interpreter.hpp"

namespace ferry::python {

Completions::Completions() : descriptor_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (descriptor_ >= 0) return;
  const std::error_code cause(errno, std::system_category());
  raise({Errc::system, "cannot create an eventfd: " + cause.message(), cause});
}

Completions::~Completions() { ::close(descriptor_); }

void Completions::add(Token token) {
  const std::lock_guard lock(mutex_);
  tokens_.push_back(token);
  empty_ = false;
  if (!paused_) signal();
}

std::vector<Completions::Token> Completions::take() {
  const std::lock_guard lock(mutex_);
  eventfd_t count = 0;
  if (std::exchange(signalled_, false)) ::eventfd_read(descriptor_, &count);
  empty_ = true;
  return std::exchange(tokens_, {});
}

void Completions::pause_signals() {
  const std::lock_guard lock(mutex_);
  paused_ = true;
}

void Completions::resume_signals() {
  const std::lock_guard lock(mutex_);
  paused_ = false;
  if (!tokens_.empty()) signal();
}

void Completions::signal() {
  if (!std::exchange(signalled_, true)) ::eventfd_write(descriptor_, 1);
}

}  // namespace ferry::python
