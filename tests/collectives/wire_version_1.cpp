// A group with a member that has only the barrier of wire version 1.

#include "core/memory/checksum.hpp"
#include "core/memory/fields.hpp"
#include "tests/support/collectives.hpp"

namespace ferry::testing {
namespace {

/// An address that ends before the wire version. With a secret of zeros, a listener answers to it.
WorkerAddress old_address_of(const Listener& listener) {
  std::string bytes = detail::pack(std::array<std::byte, 16>{}, listener.address(), "host");
  detail::append_field(bytes, detail::checksum(bytes));
  std::string text = "ferry1-";
  for (const char byte : bytes) {
    for (const int shift : {4, 0}) text += "0123456789abcdef"[(byte >> shift) & 15];
  }
  return ok(WorkerAddress::from_bytes(text));
}

/// Each rank sends rank 0 an empty message under this tag, and rank 0 answers when it has them all.
Tag old_barrier(int number) { return Tag(number).in(Channel("ferry.barrier")); }

/// Three ranks, of which the test plays the old one.
struct WithOldMember {
  explicit WithOldMember(int old_rank) {
    const std::array workers{ok(node.context.spawn_worker()), ok(node.context.spawn_worker())};
    std::vector addresses{ok(workers[0].address()), ok(workers[1].address())};
    addresses.insert(addresses.begin() + old_rank, old_address_of(listener));
    for (int rank = 0; rank < 3; ++rank) {
      if (rank != old_rank)
        groups.push_back(ok(Group::from_addresses(workers.at(groups.size()), rank, addresses)));
    }
  }

  Node node{frugal()};
  Listener listener = ok(node.worker.listen("127.0.0.1:0"));
  std::vector<Group> groups;
};

}  // namespace

TEST_CASE("a barrier goes through an old rank 0") {
  const WithOldMember mixed(0);
  std::vector<Endpoint> members;
  for (int number = 1; number <= 2; ++number) {
    std::vector<RankCall> calls = start_all(mixed.groups, {Collective::barrier});
    while (members.size() < 2) members.push_back(ok(mixed.listener.accept()));
    for (const Endpoint& member : members) CHECK(ok(member.recv(old_barrier(number))).data.empty());
    for (const RankCall& call : calls) CHECK_FALSE(call.future.ready());
    for (const Endpoint& member : members) ok(member.send_copy(old_barrier(number), ""));
    finish_all(std::move(calls));
  }
}

TEST_CASE("with an old member only the barrier works, through rank 0") {
  const WithOldMember mixed(2);
  std::optional<Endpoint> first;
  for (int number = 1; number <= 2; ++number) {
    for (const Trial& trial : every_trial(small_size)) {
      if (trial.collective == Collective::barrier) continue;
      for (RankCall& call : start_all(mixed.groups, trial))
        check_mentions(fails(call.finish(), Errc::unsupported), "rank 2");
    }
    fails(mixed.groups[0].split(0), Errc::unsupported);
    fails(mixed.groups[0].shrink(), Errc::unsupported);

    std::vector<RankCall> calls = start_all(mixed.groups, {Collective::barrier});
    if (!first) first.emplace(ok(mixed.listener.accept()));
    for (const RankCall& call : calls) CHECK_FALSE(call.future.ready());
    ok(first->send_copy(old_barrier(number), ""));
    CHECK(ok(first->recv(old_barrier(number))).data.empty());
    finish_all(std::move(calls));
  }
}

}  // namespace ferry::testing
