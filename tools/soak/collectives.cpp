#include "tools/soak/collectives.hpp"

#include <algorithm>
#include <cstring>
#include <random>

#include "tools/soak/stamp.hpp"

namespace ferry::soak {
namespace {

/// Each kind gives whether its result was right.
class CheckedCollective {
 public:
  CheckedCollective(const Connection& connection, const Group& group, std::uint32_t number)
      : connection_(connection),
        group_(group),
        number_(static_cast<std::uint16_t>(number)),
        own_(group.rank()),
        other_(1 - own_),
        random_(std::uint64_t{connection.index} * most_messages + number) {}

  Task<Result<bool>> run() {
    switch (number_ % 4) {
      case 0: return all_reduce();
      case 1: return broadcast();
      case 2: return all_to_all();
      default: return barrier();
    }
  }

 private:
  std::uint64_t any_length() {
    const std::uint64_t kind = random_() % 8;
    return random_() % (kind == 0 ? 300'000 : kind < 3 ? 12'000 : 40);
  }

  [[nodiscard]] Bytes data_of(int rank, std::uint64_t words) const {
    return message_for({connection_.index, Flow::collectives, 0,
                        static_cast<std::uint16_t>(2 * number_ + rank), words});
  }

  /// What the receiving side is given does not count against its budget.
  void will_take(const Bytes& data) const {
    if (own_ == 1) connection_.entry.bytes_consumed += data.size();
  }

  Task<Result<bool>> all_reduce() {
    const std::uint64_t words = any_length();
    const Bytes theirs = data_of(other_, words);
    const Bytes own = data_of(own_, words);
    std::vector<std::uint64_t> input(own.size() / 8);
    std::vector<std::uint64_t> expected(input.size());
    std::memcpy(input.data(), own.bytes().data(), own.size());
    std::memcpy(expected.data(), theirs.bytes().data(), theirs.size());
    std::ranges::transform(input, expected, expected.begin(), std::plus());
    will_take(theirs);
    const Shape shape{std::ssize(input)};
    FERRY_CO_TRY(Tensor tensor, Tensor::adopt(shape, std::move(input)));
    FERRY_CO_TRY(tensor, co_await group_.all_reduce(std::move(tensor)));
    FERRY_CO_TRY(const auto sums, tensor.view<std::uint64_t>());
    co_return std::ranges::equal(sums, expected);
  }

  /// Half of the time, the other side leaves it to Ferry to allocate.
  Task<Result<bool>> broadcast() {
    const std::uint64_t words = any_length();
    const auto root = static_cast<int>(random_() % 2);
    const bool brings_memory = random_() % 2 == 0 || own_ == root;
    const Bytes expected = data_of(root, words);
    const Bytes own = data_of(own_, words);
    if (own_ != root) will_take(expected);
    Buffer data = brings_memory ? Buffer::copy_of(own.bytes()) : Buffer();
    FERRY_CO_TRY(data, co_await group_.broadcast(root, std::move(data)));
    co_return data.text() == expected.text();
  }

  Task<Result<bool>> all_to_all() {
    // By sender, and then by receiver.
    std::array<std::array<Bytes, 2>, 2> all;
    for (std::size_t from = 0; from < 2; ++from) {
      for (Bytes& part : all.at(from)) part = data_of(static_cast<int>(from), any_length());
    }
    const auto own = static_cast<std::size_t>(own_);
    will_take(all.at(1 - own).at(own));
    std::vector<Buffer> parts;
    for (const Bytes& part : all.at(own)) parts.push_back(Buffer::copy_of(part.bytes()));
    FERRY_CO_TRY(parts, co_await group_.all_to_all(std::move(parts)));
    co_return parts.size() == 2 && parts[0].text() == all[0].at(own).text() &&
        parts[1].text() == all[1].at(own).text();
  }

  Task<Result<bool>> barrier() {
    FERRY_CO_TRY(co_await group_.barrier());
    co_return true;
  }

  const Connection& connection_;
  const Group& group_;
  std::uint16_t number_;
  int own_;
  int other_;
  std::mt19937_64 random_;  ///< Both sides draw the same numbers.
};

}  // namespace

Task<Result<void>> run_collective(const Connection& connection, const Group& group,
                                  std::uint32_t number) {
  CheckedCollective collective(connection, group, number);
  FERRY_CO_TRY(const bool right, co_await collective.run());
  if (!right) {
    connection.ledger.report(Fault::corrupt, connection.index,
                             "collective " + std::to_string(number));
  }
  co_return {};
}

}  // namespace ferry::soak
