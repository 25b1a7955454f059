#include "services/cluster/directory/backend.hpp"

#include <algorithm>

#include "core/diagnostics/text.hpp"
#include "core/os/random.hpp"
#include "services/cluster/directory/etcd/client.hpp"

namespace ferry::detail::directory {

Result<void> check_limits(const Request& request) {
  using Kind = Request::Kind;
  if (request.kind == Kind::grant &&
      (request.time_to_live <= Nanoseconds(0) || request.time_to_live > Directory::longest_lease))
    return make_error(Errc::invalid_argument, "a lease is longer than zero, and at most {} hours",
                      Directory::longest_lease.count());
  const bool has_key = request.kind >= Kind::create;
  if (has_key && (request.key.empty() || request.key.size() > Directory::most_key_bytes))
    return make_error(Errc::invalid_argument, "a key of the directory has 1 to {} bytes, not {}",
                      Directory::most_key_bytes, request.key.size());
  if (request.value.size() > Directory::most_value_bytes)
    return make_error(Errc::invalid_argument,
                      "a value in the directory has at most {} bytes, not {}",
                      Directory::most_value_bytes, request.value.size());
  if (request.lease == 0 && (request.kind == Kind::renew || request.kind == Kind::create))
    return lease_ended_error(0);
  return {};
}

Error lease_ended_error(LeaseId lease) {
  return make_error(Errc::not_found, "the lease {:x} has ended", lease);
}

Error no_such_key_error(std::string_view key) {
  return make_error(Errc::not_found, "the directory has no key {}", in_quotes(key));
}

Nanoseconds BackOff::next() {
  const Nanoseconds half = limit_ / 2;
  limit_ = std::min<Nanoseconds>(2 * limit_, longest);
  const auto random = make_nonce();
  return half + half * static_cast<int>(random ? random->front() % 1024 : 0) / 1024;
}

#ifndef FERRY_HAS_ETCD
Result<std::shared_ptr<Backend>> make_etcd_client(Loop& /*loop*/, std::string_view /*address*/,
                                                  const EtcdOptions& /*options*/,
                                                  const Settings& /*settings*/) {
  return Error(Errc::unsupported,
               "this Ferry was built without etcd: install libcurl4-openssl-dev and "
               "nlohmann-json3-dev, and build it with FERRY_WITH_ETCD on");
}
#endif

}  // namespace ferry::detail::directory
