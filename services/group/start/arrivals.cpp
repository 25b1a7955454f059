#include "services/group/start/arrivals.hpp"

#include "actors/endpoint/connecting/connecting.hpp"
#include "services/group/ranks.hpp"

namespace ferry::detail {
namespace {

void turn_away(ConnectionRequest request, const Error& reason) {
  reject_incoming(*std::exchange(Access::state(request), nullptr), reason);
}

/// A rank of wire version 1 would pass the code on to its application.
Error wrong_enrolment(const Enrolment& enrolment, std::string why) {
  return {enrolment.job ? enrolment_is_wrong : Errc::refused, std::move(why)};
}

/// A job's name has a port in it, which may be translated, so on the given port the same run is
/// enough. Spare ports are shared more widely, also by jobs whose scripts fix the run's id.
bool is_of_another_job(const Enrolment& enrolment, const Meeting& meeting, bool on_spare_port) {
  if (enrolment.run != 0 && meeting.run != 0) {
    if (enrolment.run != meeting.run) return true;
    if (!on_spare_port) return false;
  }
  return enrolment.job ? *enrolment.job != meeting.job : on_spare_port;
}

}  // namespace

Arrivals::Arrivals(std::shared_ptr<WorkerState> worker, Meeting meeting, Nanoseconds timeout)
    : worker_(std::move(worker)),
      meeting_(std::move(meeting)),
      timeout_(timeout),
      deadline_(Clock::now() + timeout),
      places_(static_cast<std::size_t>(meeting_.size)),
      has_left_(places_.size()) {}

Result<std::shared_ptr<Arrivals::Place>> Arrivals::screen(const std::string& greeting,
                                                          bool on_spare_port) const {
  const auto enrolment = decode_enrolment(greeting);
  if (!enrolment) return Error(Errc::refused, "a group is meeting at this address");
  if (is_of_another_job(*enrolment, meeting_, on_spare_port))
    return Error(enrol_again, "another job is meeting at this address");
  if (enrolment->size != meeting_.size) {
    return wrong_enrolment(
        *enrolment, fmt::format("WORLD_SIZE is {} at rank 0, and {} at rank {}", meeting_.size,
                                enrolment->size, enrolment->rank));
  }
  if (enrolment->rank == 0) return wrong_enrolment(*enrolment, "another process has RANK 0");
  FERRY_TRY(const WorkerAddress address, WorkerAddress::from_bytes(enrolment->address));
  auto place = std::make_shared<Place>(*enrolment, address);
  place->deadline = Clock::now() + std::min(enrolment->time_left, timeout_);
  return place;
}

void Arrivals::on_request(ConnectionRequest request, bool on_spare_port) {
  const auto place = screen(request.greeting(), on_spare_port);
  if (!place) {
    last_rejection_ =
        fmt::format("{} was told: {}", request.peer_address(), place.error().message());
    return turn_away(std::move(request), place.error());
  }
  (*place)->peer_address = request.peer_address();
  ignore(spawn(worker_->loop(), admit, shared_from_this(), *place, std::move(request)));
}

Task<void> Arrivals::admit(std::shared_ptr<Arrivals> self, std::shared_ptr<Place> place,
                           ConnectionRequest request) {
  const int rank = place->enrolment.rank;
  std::shared_ptr<Place>& slot = self->places_[static_cast<std::size_t>(rank)];
  // This may be a restart of a process whose host went down without closing the connection.
  while (slot && !self->is_over_) {
    const std::shared_ptr<Place> holder = slot;
    ++holder->claims;
    const bool is_present = co_await check_presence(self, holder);
    --holder->claims;
    self->note_change();
    if (!is_present) continue;
    co_return turn_away(
        std::move(request),
        wrong_enrolment(place->enrolment, fmt::format("another process has RANK {}", rank)));
  }
  if (self->is_over_) co_return turn_away(std::move(request), {enrol_again, "the meeting is over"});
  slot = place;
  ++self->accepting_;
  self->note_change();
  auto endpoint = co_await std::move(request).accept();
  --self->accepting_;
  self->note_change();
  if (!endpoint) co_return self->vacate(*place);
  endpoint->on_close([arrivals = std::weak_ptr(self), held = std::weak_ptr(place)](const Error&) {
    const auto record = arrivals.lock();
    if (const auto left = held.lock(); record && left) record->vacate(*left);
  });
  place->endpoint = std::move(*endpoint);
  self->worker_->context().log().info("rank {} has come from {}", rank, place->peer_address);
}

// A flush is answered by the peer's worker. One that is merely busy keeps its place, because its
// heartbeats go on, and they end the connection of a dead one before the flush times out.
Task<bool> Arrivals::check_presence(std::shared_ptr<Arrivals> self, std::shared_ptr<Place> place) {
  const Settings& settings = self->worker_->context().settings();
  const auto& slot = self->places_[static_cast<std::size_t>(place->enrolment.rank)];
  while (slot == place && !place->endpoint)
    static_cast<void>(co_await self->next_change(Clock::now() + settings.connect_timeout));
  if (slot != place || !place->endpoint) co_return false;
  const Nanoseconds limit = std::max(settings.heartbeat_timeout, settings.connect_timeout);
  const auto answer = co_await place->endpoint->flush().timeout(limit + limit / 2);
  if (!answer && answer.error().code() != Errc::timed_out) self->vacate(*place);
  co_return slot == place;
}

Task<void> Arrivals::check_all() {
  const TimePoint deadline = deadline_and_timeout().first;
  std::vector<Future<bool>> checks;
  for (const auto& place : places_) {
    if (!place) continue;
    checks.push_back(spawn(worker_->loop(), check_presence, shared_from_this(), place)
                         .timeout(deadline - Clock::now()));
  }
  for (Future<bool>& check : checks) static_cast<void>(co_await check);
}

Task<Result<void>> Arrivals::await_all() {
  for (TimePoint deadline = deadline_; Clock::now() < deadline;
       deadline = deadline_and_timeout().first) {
    if (!missing().empty()) {
      static_cast<void>(co_await next_change(deadline_and_timeout().first));
      continue;
    }
    const std::uint64_t before = changes_;
    co_await check_all();
    if (changes_ == before && missing().empty()) co_return {};
  }
  const std::vector<int> absent = missing();
  if (absent.empty()) co_return {};
  const Error error = never_arrived(absent, deadline_and_timeout().second);
  std::vector<int> left = absent;
  std::erase_if(left, [this](int rank) { return !has_left_[static_cast<std::size_t>(rank)]; });
  std::string text = error.message();
  if (!left.empty()) text += fmt::format(" ({} came and left)", name_ranks(left));
  if (!last_rejection_.empty()) text += fmt::format(" ({})", last_rejection_);
  co_return Error(error.code(), text);
}

std::optional<Endpoint> Arrivals::dismiss(std::size_t rank) {
  const auto place = std::exchange(places_[rank], nullptr);
  note_change();
  return place ? std::exchange(place->endpoint, std::nullopt) : std::nullopt;
}

Task<std::vector<Endpoint>> Arrivals::finish() {
  is_over_ = true;
  // Each accept ends within this time.
  const Nanoseconds limit = worker_->context().settings().connect_timeout;
  while (accepting_ > 0) static_cast<void>(co_await next_change(Clock::now() + limit));
  std::vector<Endpoint> endpoints;
  for (std::size_t rank = 0; rank < places_.size(); ++rank) {
    if (auto endpoint = dismiss(rank)) endpoints.push_back(std::move(*endpoint));
  }
  co_return std::move(endpoints);
}

void Arrivals::vacate(const Place& place) {
  const auto rank = static_cast<std::size_t>(place.enrolment.rank);
  if (places_[rank].get() != &place) return;
  worker_->context().log().info("rank {} left before the group had formed", rank);
  has_left_[rank] = true;
  dismiss(rank);
}

void Arrivals::note_change() {
  ++changes_;
  finish_all<void>(waiting_, {});
}

Future<void> Arrivals::next_change(TimePoint until) {
  auto* entry = new Pending<void>(worker_->loop(), "the wait for a rank");
  waiting_.push_back(*entry);
  return future_of(*entry).timeout(until - Clock::now());
}

std::pair<TimePoint, Nanoseconds> Arrivals::deadline_and_timeout() const {
  std::pair earliest(deadline_, timeout_);
  for (const auto& place : places_) {
    if (place && place->deadline < earliest.first)
      earliest = {place->deadline, place->enrolment.timeout};
  }
  return earliest;
}

std::vector<int> Arrivals::missing() const {
  std::vector<int> ranks;
  for (std::size_t rank = 1; rank < places_.size(); ++rank) {
    const auto& place = places_[rank];
    if (!place || !place->endpoint || place->claims > 0) ranks.push_back(static_cast<int>(rank));
  }
  return ranks;
}

}  // namespace ferry::detail
