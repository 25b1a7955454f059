#include "tools/soak/fleet.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <csignal>

namespace ferry::soak {

using namespace std::chrono_literals;

namespace {

/// About 9 s. No singleton can move for 3 s after each restart.
constexpr int incidents_between_directory_restarts = 16;

std::string address_of(int port) { return fmt::format("127.0.0.1:{}", port); }

}  // namespace

Fleet::Fleet() : file_(::memfd_create("ledger", MFD_CLOEXEC)) {
  if (::ftruncate(file_, sizeof(Ledger)) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot create the ledger");
  ledger_ = &Ledger::in(file_);
  start_directory();
  for (Member& node : nodes_) start(node);
}

void Fleet::start_directory() {
  directory_ = std::make_unique<tools::Process>(std::vector<std::string>{
      tools::own_program(), "--directory", address_of(directory_port_.number())});
}

void Fleet::kill_directory() {
  directory_->signal(SIGKILL);
  incidents_.crashes += directory_->wait() != 128 + SIGKILL ? 1U : 0U;
}

void Fleet::start(Member& node) {
  node.life = ++lives_;
  ledger_->cluster.lives.at(static_cast<std::size_t>(&node - nodes_.data())) = node.life;
  std::vector<std::string> command{tools::own_program(),
                                   "--node",
                                   fmt::format("/proc/{}/fd/{}", ::getpid(), file_),
                                   std::to_string(node.life),
                                   address_of(directory_port_.number()),
                                   address_of(node.port.number())};
  for (const Member& other : nodes_) {
    if (&other == &node) continue;
    command.push_back(address_of(other.port.number()));
    command.push_back(address_of(other.relay.port()));
  }
  node.process = std::make_unique<tools::Process>(std::move(command));
}

void Fleet::disturb_for(std::chrono::nanoseconds length) {
  std::mt19937 random(std::random_device{}());
  const auto begin = std::chrono::steady_clock::now();
  int incidents = incidents_between_directory_restarts / 2;
  for (auto now = begin; now < begin + length; now = std::chrono::steady_clock::now()) {
    const bool without_directory = ++incidents % incidents_between_directory_restarts == 0;
    if (without_directory) kill_directory();
    std::this_thread::sleep_for(random() % 600 * 1ms);
    if (without_directory) {
      start_directory();
      ++incidents_.directory_restarts;
    }
    nodes_.at(random() % nodes_.size()).relay.lose_a_socket();
    // Two nodes at a time are spared for a minute, or a kill would end each stall before it shows.
    const auto minute = static_cast<std::size_t>((now - begin) / 1min);
    Member& node = nodes_.at((minute + random() % 2) % nodes_.size());
    if (random() % 3 == 0) {
      // Some are past the heartbeat timeout, and some are not.
      node.process->signal(SIGSTOP);
      std::this_thread::sleep_for(random() % 1600 * 1ms);
      node.process->signal(SIGCONT);
      ++incidents_.freezes;
      continue;
    }
    node.process->signal(SIGKILL);
    incidents_.crashes += node.process->wait() != 128 + SIGKILL ? 1U : 0U;
    incidents_.killed_lives.insert(node.life);
    start(node);
  }
}

bool Fleet::finish() {
  // An operation that never ends shows here.
  ::alarm(100);
  ledger_->stop_sending = true;
  for (Member& node : nodes_) node.process->read_line();
  ledger_->stop_serving = true;
  for (Member& node : nodes_) {
    incidents_.crashes += node.process->wait() != 0 ? 1U : 0U;
    incidents_.sockets_lost += node.relay.sockets_lost();
  }
  kill_directory();
  return audit(*ledger_, incidents_);
}

}  // namespace ferry::soak
