#pragma once

#include "ferry/task.hpp"
#include "transports/link.hpp"
#include "transports/verbs/device/adapter.hpp"
#include "transports/verbs/mover.hpp"
#include "transports/verbs/windows.hpp"

namespace ferry::detail::verbs {

/// Frames over a reliable queue pair. The first frame of a turn leaves at once, and later ones
/// share messages until the turn ends.
///
/// Each message takes a credit, and gives the peer's back in its immediate data. The last credit is
/// kept for a message that does only that, which is sent when half the window is owed.
class PairLink final : public Link, OneSided, Adapter::User, Poller, FdWatch, Job {
 public:
  static Result<std::unique_ptr<PairLink>> create(const std::shared_ptr<Adapter>& adapter,
                                                  const Port& port);

  PairLink(std::shared_ptr<Adapter> adapter, std::shared_ptr<ReceivePool> pool) noexcept;
  ~PairLink() override;

  [[nodiscard]] const Port& port() const noexcept { return pair_.port(); }
  [[nodiscard]] const PairTerms& terms() const noexcept { return pair_.terms; }
  [[nodiscard]] RemoteKey probe_target() const noexcept { return adapter_->probe_key(); }
  Result<void> connect(const PairTerms& peer) { return pair_.connect(peer, adapter_->settings); }
  /// Whether the peer's adapter answers, also to a full packet if `peer_target` exists.
  Task<Result<void>> try_fabric(RemoteKey peer_target);

  /// A rail has no `socket`.
  Result<void> start(Fd socket, FrameSink& sink) override;
  OneSided* one_sided() noexcept override { return this; }
  bool send(FrameHead head, std::span<const std::byte> body) noexcept override {
    return send_parts(head, {&body, 1});
  }
  bool send_parts(FrameHead head, std::span<const Part> parts) noexcept override;
  void gather() noexcept override;
  [[nodiscard]] std::size_t eager_limit() const noexcept override { return largest_body; }
  [[nodiscard]] std::size_t chunk_size() const noexcept override { return largest_body; }
  void send_gathered() noexcept override { flush(); }
  [[nodiscard]] bool all_written() noexcept override;
  MoverList movers() override { return {make_mover(*this)}; }
  void describe(EndpointInfo& info) const override;
  [[nodiscard]] std::shared_ptr<Heartbeat> heartbeat() const noexcept override {
    return heartbeat_;
  }
  void set_progress(Progress progress) noexcept override;
  void drain() noexcept override;
  void close() noexcept override;

 private:
  /// A message whose frames have not all been delivered.
  struct Arrived {
    std::uint32_t slot;
    Part rest;
  };

  [[nodiscard]] std::uint8_t port_number() const noexcept override { return port().number; }
  void on_adapter_failure(const Error& cause) noexcept override { note_failure(cause); }
  Task<Result<void>> probe(std::size_t size, RemoteKey peer_target);

  // In link_memory.cpp.
  Result<std::unique_ptr<PeerKey>> open_target(const Slice& memory) override;
  Result<std::unique_ptr<PeerKey>> open_region(std::span<std::byte> memory, const Slice& region,
                                               Rights rights, const Nonce& secret) override;
  Result<std::unique_ptr<PeerKey>> open_to_peer(std::span<std::byte> memory, const Slice& whole,
                                                unsigned remote_access, const Nonce* secret);
  bool issue_window_requests() noexcept;
  Result<std::shared_ptr<MemoryRegistration>> pin(const Slice& memory, bool written) override;
  std::size_t write(const MemoryRegistration* pinned, Part local,
                    RemoteKey remote) noexcept override;
  std::size_t read(const MemoryRegistration* pinned, std::span<std::byte> local,
                   RemoteKey remote) noexcept override;
  bool update(RemoteKey remote, std::uint64_t operand, const std::uint64_t* expected,
              std::uint64_t* before) noexcept override;
  [[nodiscard]] std::uint64_t issued() const noexcept override { return issued_; }
  [[nodiscard]] std::uint64_t completed() const noexcept override { return sends_->completed(); }
  std::size_t transfer(ibv_wr_opcode opcode, const MemoryRegistration* pinned,
                       std::span<std::byte> local, RemoteKey remote) noexcept;
  bool can_issue() noexcept;
  void on_issued() noexcept;

  std::size_t poll() noexcept override;
  bool park() noexcept override;
  std::size_t on_events(std::uint32_t events) noexcept override;
  void run() noexcept override { flush(); }

  bool refuse() noexcept;
  void seal() noexcept;
  void flush() noexcept;
  void flush_soon() noexcept;
  void ask_for_answer() noexcept;
  void harvest() noexcept;
  void on_completion(const ibv_wc& completion) noexcept;
  std::size_t deliver(bool all) noexcept;
  void give_credits_back() noexcept;
  [[nodiscard]] bool has_work() const noexcept;
  void note_failure(const Error& cause) noexcept;
  void fail(const Error& cause) noexcept;

  std::shared_ptr<Adapter> adapter_;
  std::shared_ptr<ReceivePool> pool_;
  std::unique_ptr<SendQueue> sends_;
  QueuePair pair_;
  std::unique_ptr<Windows> windows_;
  Loop& loop_;
  Fd socket_;
  std::shared_ptr<Heartbeat> heartbeat_ = std::make_shared<Heartbeat>();
  FrameSink* sink_ = nullptr;
  Progress progress_;
  std::optional<Error> failure_;
  RdmaWork work_;

  std::size_t gathered_ = 0;  ///< The size of the message that is being filled.
  std::uint32_t credits_ = ReceivePool::first_window;
  std::uint64_t issued_ = 0;
  std::uint64_t last_read_ = 0;
  /// The numbers of the last few large transfers, the oldest first.
  std::array<std::uint64_t, 4> last_large_{};
  bool sink_waits_ = false;
  bool sink_has_news_ = false;

  std::vector<Arrived> arrived_;
  std::vector<std::uint32_t> emptied_;
  std::uint32_t window_ = ReceivePool::first_window;
  std::uint32_t owed_ = 0;
};

}  // namespace ferry::detail::verbs
