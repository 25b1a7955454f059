// Simulates the search for a group's survivors, with ranks that are dead or die meanwhile.

#include <algorithm>
#include <deque>
#include <random>

#include "protocol/collective/survivors.hpp"
#include "tests/support/testing.hpp"

namespace ferry::testing {
namespace {

using detail::Survivors;

/// Each event happens at a random later time, and what a dead rank has sent may be lost.
class SurvivorSearch {
 public:
  SurvivorSearch(int size, unsigned seed) : random_(seed) {
    for (int rank = 0; rank < size; ++rank) ranks_.emplace_back(*this, rank, size);
  }

  void kill(int rank) {
    at(rank).is_dead = true;
    for (const int watcher : at(rank).watchers) tell_of_death(at(watcher), rank);
  }

  /// It dies after that many events.
  void kill_later(int rank, std::size_t events) { deaths_.emplace(events, rank); }

  /// Gives the decision, which all live ranks must share.
  Survivors::Ranks run() {
    for (Rank& rank : ranks_) {
      events_.emplace_back([&rank] {
        rank.takes_part = true;
        rank.advance();
      });
    }
    for (std::size_t count = 0; !events_.empty(); ++count) {
      if (const auto death = deaths_.find(count); death != deaths_.end()) kill(death->second);
      std::swap(events_[random_() % events_.size()], events_.back());
      const auto event = std::move(events_.back());
      events_.pop_back();
      event();
    }
    const Survivors::Ranks decision = at(alive().front()).decision;
    REQUIRE(std::ranges::all_of(
        ranks_, [&](const Rank& rank) { return rank.is_dead || rank.decision == decision; }));
    return decision;
  }

  [[nodiscard]] Survivors::Ranks alive() const {
    Survivors::Ranks all;
    for (const Rank& rank : ranks_) {
      if (!rank.is_dead) all.push_back(rank.own);
    }
    return all;
  }

  [[nodiscard]] std::size_t most_peers() const {
    std::size_t most = 0;
    for (const Rank& rank : ranks_) most = std::max(most, rank.watched.size());
    return most;
  }

 private:
  struct Rank final : Survivors::Peers {
    Rank(SurvivorSearch& its_search, int rank, int size)
        : search(its_search), own(rank), survivors(rank, size) {}

    bool is_gone(int rank) override {
      if (watched.insert(rank).second) {
        Rank& other = search.at(rank);
        other.watchers.insert(own);
        if (!other.decision.empty() && !other.is_dead) other.announce_to(own);
        if (other.is_dead) search.tell_of_death(*this, rank);
      }
      return is_known_gone(rank);
    }
    [[nodiscard]] bool is_known_gone(int rank) const override { return known_dead.contains(rank); }

    void send_report(int rank, const Survivors::Ranks& alive) override {
      send(rank, [this, alive](Rank& to) {
        to.survivors.on_report(own, alive);
        if (!to.decision.empty() && !to.is_dead) to.announce_to(own);
      });
    }
    void announce_to(int rank) {
      send(rank, [this, is_answer = survivors.has_report_from(rank)](Rank& to) {
        to.survivors.on_decision(own, {decider, decision}, is_answer);
      });
    }
    void send(int rank, const std::function<void(Rank&)>& deliver) {
      search.events_.emplace_back([this, &to = search.at(rank), deliver] {
        if (to.is_known_gone(own) || (is_dead && search.random_() % 2 == 0)) return;
        deliver(to);
        to.advance();
      });
    }

    void advance() {
      if (!takes_part || is_dead || !decision.empty()) return;
      const auto made = survivors.advance(*this);
      if (!made) return;
      decider = made->decider;
      decision = made->ranks;
      for (const int rank : watchers) announce_to(rank);
      // A group has connections outside the tree too.
      announce_to(static_cast<int>(search.random_() % search.ranks_.size()));
    }

    SurvivorSearch& search;
    int own;
    Survivors survivors;
    bool takes_part = false;
    bool is_dead = false;
    std::set<int> watched;
    std::set<int> watchers;
    std::set<int> known_dead;
    int decider = 0;
    Survivors::Ranks decision;
  };

  Rank& at(int rank) { return ranks_[static_cast<std::size_t>(rank)]; }

  void tell_of_death(Rank& watcher, int dead) {
    events_.emplace_back([&watcher, dead] {
      watcher.known_dead.insert(dead);
      watcher.advance();
    });
  }

  std::mt19937 random_;
  std::deque<Rank> ranks_;
  std::vector<std::function<void()>> events_;
  std::map<std::size_t, int> deaths_;
};

}  // namespace

TEST_CASE("the survivors are found whichever ranks are dead") {
  constexpr int size = 9;
  for (unsigned dead = 0; dead + 1 < 1U << size; ++dead) {
    CAPTURE(dead);
    SurvivorSearch search(size, dead);
    for (int rank = 0; rank < size; ++rank) {
      if ((dead >> rank & 1U) != 0) search.kill(rank);
    }
    REQUIRE(search.run() == search.alive());
  }
}

TEST_CASE("the survivors agree whenever ranks die during the search") {
  for (unsigned seed = 0; seed < 2000; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const std::size_t size = 5 + random() % 8;
    SurvivorSearch search(static_cast<int>(size), seed);
    search.kill_later(0, random() % (3 * size));
    for (int deaths = 0; deaths < 3; ++deaths) {
      // Mostly the ranks that decide in turn.
      const auto rank = seed % 2 == 0 ? deaths + 1 : static_cast<int>(random() % size);
      search.kill_later(rank, random() % (6 * size));
    }
    const Survivors::Ranks decision = search.run();
    REQUIRE(std::ranges::includes(decision, search.alive()));
  }
}

TEST_CASE("the search for survivors among 4096 ranks has no hub") {
  SurvivorSearch search(4096, 1);
  for (const int rank : {0, 2, 77, 4095}) search.kill(rank);
  CHECK(search.run() == search.alive());
  CHECK(search.most_peers() <= 8);
}

}  // namespace ferry::testing
