#include "services/cluster/directory/directory.hpp"

#include "actors/worker/state.hpp"
#include "core/diagnostics/text.hpp"
#include "ferry/try.hpp"
#include "services/cluster/directory/backend.hpp"
#include "services/cluster/directory/embedded/client.hpp"
#include "services/cluster/directory/embedded/server.hpp"
#include "services/cluster/directory/etcd/client.hpp"

namespace ferry::detail::directory {
namespace {

constexpr std::chrono::seconds call_limit{4};
constexpr std::size_t most_pending_calls = 65'536;

/// Shared by the `Directory` and its pending calls. The back end stops when all have gone.
struct OpenBackend : Immovable {
  OpenBackend(std::shared_ptr<Backend> its_backend, std::string its_address)
      : backend(std::move(its_backend)), address(std::move(its_address)) {}

  ~OpenBackend() {
    const Ref<Loop> loop(backend->loop());
    loop->post([last = std::move(backend)] { last->stop(); });
  }

  [[nodiscard]] Error explain(const Error& error) const {
    if (error.code() != Errc::timed_out) return error;
    const std::string& why = backend->last_failure();
    return make_error(Errc::timed_out, "the directory at {} did not answer in time{}{}",
                      in_quotes(address), why.empty() ? "" : ": ", why);
  }

  std::shared_ptr<Backend> backend;
  std::string address;
  std::atomic<std::size_t> pending_calls{0};
};

class Client final : public Directory {
 public:
  Client(std::shared_ptr<OpenBackend> open, std::string local_host)
      : open_(std::move(open)), local_host_(std::move(local_host)) {}

  ~Client() override {
    open_->backend->mute();
    in_ready_queue([](Backend& backend) { backend.drop_watcher(); });
  }

  Future<Lease> grant(Nanoseconds time_to_live) override {
    return call({.kind = Kind::grant, .time_to_live = time_to_live}, &Reply::lease);
  }
  Future<void> renew(LeaseId lease) override {
    return call({.kind = Kind::renew, .lease = lease}, [](const Reply&) {});
  }
  Future<void> revoke(LeaseId lease) override {
    return call({.kind = Kind::revoke, .lease = lease}, [](const Reply&) {});
  }
  Future<Entry> create(std::string key, std::string value, LeaseId lease) override {
    return call({Kind::create, std::move(key), std::move(value), lease}, &Reply::entry);
  }
  Future<bool> update(std::string key, Revision created, std::string value) override {
    return call({Kind::update, std::move(key), std::move(value), 0, created}, &Reply::changed);
  }
  Future<bool> remove(std::string key, Revision created) override {
    return call({Kind::remove, std::move(key), {}, 0, created}, &Reply::changed);
  }
  Future<Entry> get(std::string key) override {
    return call({Kind::get, std::move(key)}, &Reply::entry);
  }

  void watch(Watcher watcher) override {
    in_ready_queue([watcher = std::move(watcher)](Backend& backend) { backend.watch(watcher); });
  }

  [[nodiscard]] std::string local_host() const override { return local_host_; }
  [[nodiscard]] bool is_disconnected() const noexcept override {
    return open_->backend->is_disconnected();
  }

 private:
  using Kind = Request::Kind;

  template <class F>
  void in_ready_queue(F function) {
    open_->backend->loop().submit([backend = open_->backend, function = std::move(function)] {
      backend->loop().defer([backend, function] { function(*backend); });
    });
  }

  Future<Reply> start(Request request) {
    Loop& loop = open_->backend->loop();
    if (++open_->pending_calls > most_pending_calls)
      return ready_future<Reply>(
          loop, make_error(Errc::queue_full, "{} calls are waiting for the directory already",
                           most_pending_calls));
    if (const auto allowed = check_limits(request); !allowed)
      return ready_future<Reply>(loop, allowed.error());
    return spawn(loop, &Backend::call, open_->backend, std::move(request)).timeout(call_limit);
  }

  /// `pick` takes the call's result out of the reply.
  template <class Pick, class T = std::decay_t<std::invoke_result_t<Pick, Reply&>>>
  Future<T> call(Request request, Pick pick) {
    return start(std::move(request)).then([=, open = open_](Result<Reply> reply) -> Result<T> {
      --open->pending_calls;
      if (!reply) return open->explain(reply.error());
      if constexpr (std::is_void_v<T>) {
        return {};
      } else {
        return std::move(std::invoke(pick, *reply));
      }
    });
  }

  std::shared_ptr<OpenBackend> open_;
  std::string local_host_;
};

Result<std::shared_ptr<Backend>> backend_for(const Worker& worker, std::string_view address,
                                             const EtcdOptions& options) {
  WorkerState& state = *Access::state(worker);
  const std::size_t slash = address.find(":/");
  const std::string scheme = slash < address.size() ? normalized(address.substr(0, slash)) : "";
  if (scheme == "etcd" || scheme == "etcds")
    return make_etcd_client(state.loop(), address, options, state.context().settings());
  if (scheme == "http" || scheme == "https")
    return Error(Errc::invalid_argument,
                 "the address of an etcd begins with etcd://, or with etcds:// for TLS");
  const bool is_path = normalized(address).starts_with("unix:");
  if (!is_path && address.find(',') != std::string_view::npos)
    return make_error(Errc::invalid_argument,
                      "{} is a list, and an embedded directory has one address; for etcd, put "
                      "etcd:// first",
                      in_quotes(address));
  if (!is_path && address.ends_with(":0"))
    return make_error(Errc::invalid_argument,
                      "{} has port 0; give the port that the directory has printed",
                      in_quotes(address));
  return make_embedded_client(worker, state.loop(), std::string(address));
}

Task<Result<std::shared_ptr<Directory>>> open_client(const Worker& worker, const std::string& text,
                                                     const EtcdOptions& options) {
  const std::string address(trimmed(text));
  FERRY_CO_TRY(auto backend, backend_for(worker, address, options));
  const auto open = std::make_shared<OpenBackend>(std::move(backend), address);
  FERRY_CO_TRY(std::string local_host, co_await open->backend->open());
  co_return std::shared_ptr<Directory>(std::make_shared<Client>(open, std::move(local_host)));
}

}  // namespace
}  // namespace ferry::detail::directory

namespace ferry {

Future<std::shared_ptr<detail::Directory>> detail::Directory::open(const Worker& worker,
                                                                   std::string address,
                                                                   EtcdOptions etcd) {
  return worker.spawn(directory::open_client, worker.clone(), std::move(address), std::move(etcd));
}

Future<Listener> host_directory(const Worker& worker, std::string_view address) {
  return detail::directory::serve(worker, detail::Access::state(worker)->loop(), address);
}

}  // namespace ferry
