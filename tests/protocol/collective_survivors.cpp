// Simulates the search for a group's survivors, with ranks that are dead or die meanwhile.

#include <algorithm>
#include <deque>
#include <random>

#include "protocol/collective/survivors.hpp"
#include "tests/support/testing.hpp"

namespace ferry::testing {
namespace {

using detail::Survivors;

/// Runs until one rank has decided. Each event happens at a random later time.
class SurvivorSearch {
 public:
  SurvivorSearch(int size, unsigned seed) : random_(seed) {
    for (int rank = 0; rank < size; ++rank) ranks_.emplace_back(*this, rank, size);
  }

  void kill(int rank) {
    at(rank).is_dead = true;
    for (Rank& other : ranks_) {
      if (other.watched.contains(rank)) tell_of_death(other, rank);
    }
  }

  void kill_later(int rank) {
    events_.emplace_back([this, rank] { kill(rank); });
  }

  Survivors::Ranks run() {
    for (Rank& rank : ranks_) {
      events_.emplace_back([&rank] {
        rank.takes_part = true;
        rank.advance();
      });
    }
    while (decision_.empty() && !events_.empty()) {
      std::swap(events_[random_() % events_.size()], events_.back());
      const auto event = std::move(events_.back());
      events_.pop_back();
      event();
    }
    return decision_;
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
      if (watched.insert(rank).second && search.at(rank).is_dead) search.tell_of_death(*this, rank);
      return known_dead.contains(rank);
    }
    void send_report(int rank, const Survivors::Ranks& alive) override {
      search.events_.emplace_back([&to = search.at(rank), from = own, alive] {
        to.survivors.on_report(from, alive);
        to.advance();
      });
    }
    void send_query(int rank) override {
      search.events_.emplace_back([&to = search.at(rank), from = own] {
        to.survivors.on_query(from);
        to.advance();
      });
    }
    void advance() {
      if (takes_part && !is_dead)
        search.decision_ = survivors.advance(*this).value_or(Survivors::Ranks());
    }

    SurvivorSearch& search;
    int own;
    Survivors survivors;
    bool takes_part = false;
    bool is_dead = false;
    std::set<int> watched;
    std::set<int> known_dead;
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
  Survivors::Ranks decision_;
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

TEST_CASE("ranks that die during the search leave no survivor out") {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const unsigned size = 5 + random() % 20;
    SurvivorSearch search(static_cast<int>(size), seed);
    for (int deaths = 0; deaths < 4; ++deaths) search.kill_later(static_cast<int>(random() % size));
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
