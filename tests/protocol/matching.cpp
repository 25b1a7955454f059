#include <algorithm>
#include <deque>
#include <list>
#include <random>

#include "tests/protocol/fakes.hpp"

namespace ferry::testing {
namespace {

using detail::SourceId;

/// The rules of matching, by linear search.
class Model {
 public:
  struct Message {
    std::uint64_t id;
    SourceId source;
    Tag tag;
  };
  struct Wanted {
    SourceId source;
    TagPattern pattern;
    std::optional<Message> got;
    bool waiting = true;
  };

  void post(Wanted& wanted) {
    const auto found =
        std::ranges::find_if(messages_, [&](const Message& each) { return accepts(wanted, each); });
    if (found == messages_.end()) return receives_.push_back(&wanted);
    wanted.got = *found;
    wanted.waiting = false;
    messages_.erase(found);
  }

  /// Also for a message that is put back: ids rise with arrival.
  void arrive(const Message& message) {
    const auto found = std::ranges::find_if(
        receives_, [&](const Wanted* each) { return accepts(*each, message); });
    if (found == receives_.end()) {
      messages_.insert(std::ranges::upper_bound(messages_, message.id, {}, &Message::id), message);
      return;
    }
    (*found)->got = message;
    cancel(**found);
  }

  void cancel(Wanted& wanted) {
    wanted.waiting = false;
    receives_.remove(&wanted);
  }

 private:
  static bool accepts(const Wanted& wanted, const Message& message) {
    const Tag tag = wanted.pattern.tag();
    if (wanted.source != detail::any_source && wanted.source != message.source) return false;
    if (tag.channel() != message.tag.channel()) return false;
    if (wanted.pattern.matches_any()) return true;
    return tag.named() == message.tag.named() &&
           ((tag.value() ^ message.tag.value()) & wanted.pattern.mask()) == 0;
  }

  std::list<Message> messages_;
  std::list<Wanted*> receives_;
};

/// Does the same random things to a mailbox and to the model.
class Trial {
 public:
  explicit Trial(unsigned seed)
      : random_(seed), masks_(1U << (seed % 8)), arrival_bias_(2 + seed % 5) {
    for (SourceId id = 1; id <= 3; ++id) sources_.emplace_back(id);
  }
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() {
    const Error over(Errc::closed, "over");
    mailbox_.end_any_source(over);
    for (auto& source : sources_) {
      mailbox_.end(source, over);
      mailbox_.discard(source);
    }
  }

  void step() {
    const auto choice = below(10);
    if (choice < arrival_bias_) {
      arrive();
    } else if (choice < 8 || receives_.empty()) {
      post();
    } else {
      retract(std::next(receives_.begin(), static_cast<long>(below(receives_.size()))));
    }
  }

  [[nodiscard]] bool agrees() const {
    return std::ranges::all_of(receives_, [](const Both& both) {
      if (both.real.done() == both.model.waiting ||
          both.real.received != both.model.got.has_value())
        return false;
      return !both.model.got || ok(both.real.data.as<std::uint64_t>()) == both.model.got->id;
    });
  }

 private:
  struct Both {
    Both(SourceId source, const TagPattern& pattern) : real(pattern), model{source, pattern, {}} {}
    FakeReceive real;
    Model::Wanted model;
  };

  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }

  Tag some_tag() {
    // One number equals a name's hash, and must still not match it.
    const std::array tags{Tag("north"), Tag("south"), Tag(Tag("north").value()), Tag(below(8)),
                          Tag(below(128))};
    return tags.at(below(tags.size())).in(Channel(below(4) == 0 ? 1U : 0U));
  }

  void arrive() {
    detail::Source& source = sources_[below(sources_.size())];
    const Model::Message message{++last_id_, source.id(), some_tag()};
    const auto payload = detail::bytes_of(message.id);
    if (below(2) == 0 || !mailbox_.try_deliver(source, message.tag, payload)) {
      mailbox_.arrive(source, message.tag, payload.size(),
                      std::make_unique<detail::Arrival>(Buffer::copy_of(payload)));
    }
    model_.arrive(message);
  }

  void post() {
    const Tag tag = some_tag();
    const std::array patterns{TagPattern(tag), TagPattern(tag), any_tag,
                              TagPattern::masked(tag.value(), below(masks_))};
    const SourceId source = below(sources_.size() + 1);
    Both& both =
        receives_.emplace_back(source, patterns.at(below(patterns.size())).in(tag.channel()));
    mailbox_.post(both.real, source == detail::any_source ? nullptr : &sources_[source - 1]);
    model_.post(both.model);
  }

  void retract(std::list<Both>::iterator both) {
    if (const auto& got = both->model.got) {
      mailbox_.put_back(sources_[got->source - 1], both->real.envelope(),
                        std::move(both->real.data));
      model_.arrive(*got);
    } else {
      mailbox_.cancel(both->real, {Errc::cancelled, "retracted"});
      model_.cancel(both->model);
      CHECK(both->real.error == Errc::cancelled);
    }
    receives_.erase(both);
  }

  std::mt19937_64 random_;
  std::uint64_t masks_;
  std::uint64_t arrival_bias_;
  std::uint64_t last_id_ = 0;
  std::list<Both> receives_;
  std::deque<detail::Source> sources_;
  detail::Mailbox mailbox_{mib};
  Model model_;
};

}  // namespace

TEST_CASE("the matcher agrees with a naive model") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    for (int step = 1; step <= 1500; ++step) {
      trial.step();
      if (step % 25 == 0) REQUIRE(trial.agrees());
    }
  }
}

// By linear search each half would take five billion comparisons, and run into the deadline.
TEST_CASE("matching does not search the receives or the messages that wait") {
  constexpr std::uint64_t count = 100'000;
  detail::Mailbox mailbox(mib);
  detail::Source source(1);
  std::deque<FakeReceive> receives;
  const auto post = [&](std::uint64_t key) {
    mailbox.post(receives.emplace_back(TagPattern::masked(key << 8, ~std::uint64_t{0xff})),
                 &source);
  };
  const auto arrive = [&](std::uint64_t key) {
    mailbox.arrive(source, (key << 8) | 0x5a, 0, std::make_unique<detail::Arrival>(Buffer()));
  };
  for (std::uint64_t key = 0; key < count; ++key) post(key);
  for (std::uint64_t key = count; key-- > 0;) arrive(key);
  for (std::uint64_t key = 0; key < count; ++key) arrive(key);
  for (std::uint64_t key = count; key-- > 0;) post(key);
  CHECK(std::ranges::all_of(receives, &FakeReceive::received));
  CHECK(receives[7].envelope().tag == Tag(0x75a));
  CHECK(receives.back().envelope().tag == Tag(0x5a));
  CHECK_FALSE(source.has_messages());
}

}  // namespace ferry::testing
