#include "transports/verbs/queue_pair.hpp"

#include "core/os/random.hpp"

namespace ferry::detail::verbs {
namespace {

constexpr int wanted_depth = 256;
constexpr int most_reads = 16;

/// One try lasts 4.096 us times 2 to this power. By default the tries together outlast
/// `heartbeat_timeout`, within limits: a lost packet can cost one whole try.
std::uint8_t timeout_exponent(const Settings& settings) {
  constexpr std::uint8_t least_default = 14;
  constexpr std::uint8_t most_default = 22;
  const bool is_default = !settings.verbs_retry_timeout;
  const Nanoseconds wanted = settings.verbs_retry_timeout.value_or(
      settings.heartbeat_timeout / static_cast<int>(settings.verbs_retries + 1));
  std::uint8_t exponent = is_default ? least_default : 1;
  while (Nanoseconds(std::int64_t{4096} << exponent) < wanted &&
         exponent < (is_default ? most_default : 31))
    ++exponent;
  return exponent;
}

}  // namespace

Result<QueuePair> QueuePair::create(const CompletionChannel& channel, ReceivePool& pool,
                                    const Port& port, Poller& poller) {
  const Domain& domain = *channel.domain;
  constexpr int receives = ReceivePool::widest_window;
  const int depth =
      std::min({wanted_depth, domain.limits.max_qp_wr, domain.limits.max_cqe - receives});
  if (depth < receives || port.largest_message < slot_size)
    return Error(Errc::unsupported, "the device's queues or messages are too small");
  QueuePair self;
  self.domain_ = &domain;
  self.port_ = port;
  self.depth = static_cast<std::uint32_t>(depth);
  self.completions.reset(
      ::ibv_create_cq(domain.device.get(), depth + receives, &poller, channel.get(), 0));
  if (!self.completions) return os_error("cannot create a completion queue");
  // No attribute tells how much a device takes inline.
  for (const std::uint32_t inline_size : {236U, 60U, 0U}) {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = self.completions.get();
    wanted.srq = pool.shared_queue();
    wanted.cap = {self.depth, wanted.srq != nullptr ? 0U : receives, 1, 1, inline_size};
    wanted.qp_type = IBV_QPT_RC;
    self.pair.reset(::ibv_create_qp(domain.protection.get(), &wanted));
    self.largest_inline = wanted.cap.max_inline_data;
    if (self.pair) break;
  }
  if (!self.pair) return os_error("cannot create a queue pair");
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  attributes.port_num = port.number;
  attributes.pkey_index = port.pkey_index;
  attributes.qp_access_flags =
      IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
      (domain.limits.atomic_cap != IBV_ATOMIC_NONE ? IBV_ACCESS_REMOTE_ATOMIC : 0);
  FERRY_TRY(self.modify(attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                        "cannot set up a queue pair"));
  if (const int failure = pool.stock(*self.pair)) return os_error("cannot post receives", failure);
  FERRY_TRY(const Nonce random, make_nonce());
  self.terms = {port.address, self.pair->qp_num, static_cast<std::uint32_t>(random[0] & 0xff'ffff),
                port.largest_message,
                static_cast<std::uint32_t>(std::min(most_reads, domain.limits.max_qp_rd_atom))};
  return self;
}

Result<void> QueuePair::modify(ibv_qp_attr attributes, int mask, std::string_view action) {
  if (const int failure = ::ibv_modify_qp(pair.get(), &attributes, mask | IBV_QP_STATE))
    return os_error(action, failure);
  return {};
}

Result<void> QueuePair::connect(const PairTerms& peer, const Settings& settings) {
  if (peer.port.is_ethernet != terms.port.is_ethernet)
    return Error(Errc::unsupported, "one side is on InfiniBand and the other on Ethernet");
  if (peer.port.mtu < 256 || peer.largest_message < slot_size || peer.reads_served == 0)
    return Error(Errc::unsupported, "the peer's limits are too small");
  terms.port.mtu = std::bit_floor(std::min(terms.port.mtu, peer.port.mtu));
  terms.port.by_gid |= peer.port.by_gid;
  terms.largest_message = std::min(terms.largest_message, peer.largest_message);

  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_RTR;
  attributes.path_mtu = static_cast<ibv_mtu>(std::countr_zero(terms.port.mtu / 128));
  attributes.dest_qp_num = peer.number;
  attributes.rq_psn = peer.first_sequence;
  attributes.max_dest_rd_atomic = static_cast<std::uint8_t>(terms.reads_served);
  attributes.min_rnr_timer = 12;
  attributes.ah_attr.port_num = port_.number;
  attributes.ah_attr.dlid = peer.port.lid;
  attributes.ah_attr.is_global = terms.port.by_gid != 0 ? 1 : 0;
  attributes.ah_attr.grh.dgid = std::bit_cast<ibv_gid>(peer.port.gid);
  attributes.ah_attr.grh.sgid_index = port_.gid_index;
  attributes.ah_attr.grh.hop_limit = 64;
  attributes.ah_attr.grh.traffic_class = static_cast<std::uint8_t>(settings.verbs_traffic_class);
  attributes.ah_attr.sl = static_cast<std::uint8_t>(settings.verbs_service_level);
  FERRY_TRY(modify(attributes,
                   IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                   "the fabric does not reach the peer"));

  attributes.qp_state = IBV_QPS_RTS;
  attributes.timeout = timeout_exponent(settings);
  attributes.retry_cnt = static_cast<std::uint8_t>(settings.verbs_retries);
  // Credits see to it that a receive is posted, but an adapter may not have fetched it yet.
  attributes.rnr_retry = 7;
  attributes.sq_psn = terms.first_sequence;
  attributes.max_rd_atomic = static_cast<std::uint8_t>(
      std::min({peer.reads_served, std::uint32_t{most_reads},
                static_cast<std::uint32_t>(domain_->limits.max_qp_init_rd_atom)}));
  return modify(attributes,
                IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                    IBV_QP_MAX_QP_RD_ATOMIC,
                "cannot start a queue pair");
}

void QueuePair::stop() noexcept {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  if (pair) ::ibv_modify_qp(pair.get(), &attributes, IBV_QP_STATE);
}

std::string QueuePair::describe() const {
  return fmt::format("{}, {}, MTU {}", port_.name(),
                     terms.port.by_gid != 0 ? fmt::format("GID {}", port_.gid_index)
                                            : fmt::format("LID {}", terms.port.lid),
                     terms.port.mtu);
}

}  // namespace ferry::detail::verbs
