// Runs four nodes, kills and freezes them at random, and then checks the books.

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <ferry/config.hpp>
#include <iostream>
#include <random>
#include <set>
#include <thread>

#include "tools/process/process.hpp"
#include "tools/process/reserved_port.hpp"
#include "tools/soak/node.hpp"

namespace ferry::soak {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

class Soak {
 public:
  Soak() : file_(::memfd_create("ledger", MFD_CLOEXEC)) {
    if (::ftruncate(file_, sizeof(Ledger)) != 0)
      throw std::system_error(errno, std::generic_category(), "cannot create the ledger");
    ledger_ = &Ledger::in(file_);
    for (std::size_t index = 0; index < nodes_.size(); ++index) start(index);
  }

  void disturb_until(Clock::time_point end) {
    std::mt19937 random(std::random_device{}());
    while (Clock::now() < end) {
      std::this_thread::sleep_for(random() % 600 * 1ms);
      const std::size_t index = random() % nodes_.size();
      Member& node = nodes_.at(index);
      if (random() % 3 == 0) {
        // Some are past the heartbeat timeout, and some are not.
        node.process->signal(SIGSTOP);
        std::this_thread::sleep_for(random() % 1600 * 1ms);
        node.process->signal(SIGCONT);
        ++freezes_;
        continue;
      }
      node.process->signal(SIGKILL);
      crashes_ += node.process->wait() != 128 + SIGKILL ? 1U : 0U;
      killed_.insert(node.life);
      start(index);
    }
  }

  void finish() {
    // An operation that never ends shows here.
    ::alarm(60);
    ledger_->stop_sending = true;
    for (Member& node : nodes_) node.process->read_line();
    ledger_->stop_serving = true;
    for (Member& node : nodes_) crashes_ += node.process->wait() != 0 ? 1U : 0U;
  }

  /// True if all is well.
  [[nodiscard]] bool report() const {
    std::uint64_t sent = 0;
    std::uint64_t delivered = 0;
    std::uint64_t failed = 0;
    std::uint64_t with_the_dead = 0;
    std::uint64_t lost = 0;
    for (const Entry& entry : std::span(ledger_->entries).first(ledger_->used)) {
      const bool died_unread = !entry.drained && killed_.contains(entry.receiver);
      for (std::uint32_t number = 0; number < entry.sent; ++number, ++sent) {
        if (entry.delivered.has(number)) {
          ++delivered;
        } else if (number < entry.confirmed) {
          ++(died_unread ? with_the_dead : lost);
          if (!died_unread && lost <= 100) {
            std::cerr << fmt::format("lost message {} of {} on connection {}, to life {}\n", number,
                                     entry.sent.load(), &entry - ledger_->entries.data(),
                                     entry.receiver.load());
          }
        } else {
          ++(entry.told_of_failure ? failed : with_the_dead);
        }
      }
    }
    const auto row = [](const char* name, std::uint64_t count) {
      std::cout << fmt::format("{:<28}{:>12}\n", name, count);
    };
    row("connections dialled", ledger_->used);
    row("kills", killed_.size());
    row("freezes", freezes_);
    row("sent", sent);
    row("delivered", delivered);
    row("reported failed", failed);
    row("died with a killed process", with_the_dead);
    row("lost", lost);
    row("duplicated", ledger_->duplicated);
    row("corrupt or out of order", ledger_->corrupt);
    row("crashes", crashes_);
    return delivered > 0 && lost + ledger_->duplicated + ledger_->corrupt + crashes_ == 0;
  }

 private:
  struct Member {
    tools::ReservedPort port;
    std::unique_ptr<tools::Process> process;
    std::uint32_t life = 0;
  };

  void start(std::size_t index) {
    nodes_.at(index).life = ++lives_;
    std::vector<std::string> command{tools::own_program(), "--node",
                                     fmt::format("/proc/{}/fd/{}", ::getpid(), file_),
                                     std::to_string(lives_), std::to_string(index)};
    for (const Member& node : nodes_)
      command.push_back(fmt::format("127.0.0.1:{}", node.port.number()));
    nodes_.at(index).process = std::make_unique<tools::Process>(std::move(command));
  }

  int file_;
  Ledger* ledger_ = nullptr;
  std::array<Member, 4> nodes_;
  std::set<std::uint32_t> killed_;
  std::uint32_t lives_ = 0;
  std::uint64_t freezes_ = 0;
  std::uint64_t crashes_ = 0;
};

int run(const std::vector<std::string>& arguments) {
  if (arguments.size() > 4 && arguments[0] == "--node") {
    run_node(Ledger::in(::open(arguments[1].c_str(), O_RDWR | O_CLOEXEC)),
             static_cast<std::uint32_t>(std::stoul(arguments[2])), std::stoul(arguments[3]),
             {arguments.begin() + 4, arguments.end()});
    return 0;
  }
  const std::string text = arguments.empty() ? "20" : arguments[0];
  auto length = parse_duration(text + "min");
  if (!length) length = parse_duration(text);
  if (!length || arguments.size() > 1 || *length < 1s || *length > 8h) {
    std::cerr << "ferry-soak: give one length, in minutes or as \"30s\", from 1 s to 8 h\n";
    return 2;
  }
  Soak soak;
  soak.disturb_until(Clock::now() + *length);
  soak.finish();
  return soak.report() ? 0 : 1;
}

}  // namespace
}  // namespace ferry::soak

int main(int argc, char** argv) { return ferry::soak::run({argv + 1, argv + argc}); }
