#include "services/cluster/directory/etcd/http.hpp"

#include <curl/curl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <map>
#include <mutex>
#include <set>

#include "core/diagnostics/text.hpp"
#include "core/os/address.hpp"
#include "core/os/forks.hpp"
#include "core/os/thread.hpp"
#include "core/runtime/pending.hpp"
#include "ferry/try.hpp"

namespace ferry::detail::directory {
namespace {

/// A page of the largest values fits.
constexpr std::size_t most_unread_bytes = std::size_t{32} << 20;
constexpr long most_connections_per_server = 16;

/// A watch may carry nothing for hours, so only the kernel can tell that its connection is dead.
constexpr long keepalive_seconds = 2;
constexpr unsigned dead_connection_ms = 5000;

Failure overflow_failure() {
  return Failure(
      make_error(Errc::protocol_error, "its answer has more than {} bytes", most_unread_bytes),
      Failure::Kind::outdated);
}

}  // namespace

/// One request, as the loop and the thread share it.
struct HttpExchange {
  std::string url;
  std::string body;
  std::string token;

  std::mutex mutex;
  std::string received;
  std::optional<Result<void, Failure>> ending;
  std::string local_host;

  List<Pending<void>> reader;  ///< For the loop's thread alone.
};

class HttpThread final : FdWatch {
 public:
  using ExchangePtr = std::shared_ptr<HttpExchange>;

  HttpThread(Loop& loop, const EtcdTarget& target) : loop_(loop), target_(target) {}

  ~HttpThread() {
    unwatch();
    stopping_ = true;
    if (!thread_.joinable()) return;
    ::curl_multi_wakeup(multi_.get());
    thread_.join();
  }

  Result<void> start() {
    static const CURLcode initialised = ::curl_global_init(CURL_GLOBAL_DEFAULT);
    if (initialised == CURLE_OK) multi_.reset(::curl_multi_init());
    if (!multi_) return Error(Errc::system, "cannot start libcurl");
    ::curl_multi_setopt(multi_.get(), CURLMOPT_MAX_HOST_CONNECTIONS, most_connections_per_server);
    FERRY_TRY(news_fd_, Fd::from(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot start libcurl"));
    FERRY_TRY(watch(loop_, news_fd_.get(), EPOLLIN));
    FERRY_TRY(thread_, start_thread("ferry-etcd", [this] { run(); }));
    return {};
  }

  /// Starts an exchange, or ends it.
  void set_wanted(const ExchangePtr& exchange, bool wanted) {
    const std::lock_guard lock(mutex_);
    orders_.emplace_back(exchange, wanted);
    ::curl_multi_wakeup(multi_.get());
  }

  [[nodiscard]] Loop& loop() const noexcept { return loop_; }

 private:
  /// What the thread has for an exchange that is running.
  struct Transfer {
    HttpThread* thread = nullptr;
    ExchangePtr exchange;
    std::unique_ptr<curl_slist, decltype(&::curl_slist_free_all)> headers{nullptr,
                                                                          ::curl_slist_free_all};
    std::array<char, CURL_ERROR_SIZE> error_text{};
    std::optional<Failure> own_failure;  ///< Why one of the callbacks here gave up.
    std::unique_ptr<CURL, decltype(&::curl_easy_cleanup)> easy{nullptr, ::curl_easy_cleanup};
  };

  std::size_t on_events(std::uint32_t /*events*/) noexcept override {
    eventfd_t count = 0;
    ::eventfd_read(news_fd_.get(), &count);
    const std::lock_guard lock(mutex_);
    for (const ExchangePtr& exchange : std::exchange(news_, {}))
      finish_all<void>(exchange->reader, {});
    return 1;
  }

  // The rest runs on the thread.

  void run() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
    while (!stopping_) {
      for (const auto& [exchange, wanted] : take_orders())
        wanted ? begin(exchange) : end(exchange.get());
      int count = 0;
      ::curl_multi_perform(multi_.get(), &count);
      while (const CURLMsg* message = ::curl_multi_info_read(multi_.get(), &count)) {
        void* transfer = nullptr;
        ::curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
        conclude(*static_cast<Transfer*>(transfer), message->data.result);
      }
      ::curl_multi_poll(multi_.get(), nullptr, 0, 10'000, nullptr);
    }
    while (!transfers_.empty()) end(transfers_.begin()->first);
  }

  std::vector<std::pair<ExchangePtr, bool>> take_orders() {
    const std::lock_guard lock(mutex_);
    return std::exchange(orders_, {});
  }

  void announce(const ExchangePtr& exchange) {
    const std::lock_guard lock(mutex_);
    if (news_.insert(exchange).second) ::eventfd_write(news_fd_.get(), 1);
  }

  void begin(const ExchangePtr& exchange) {
    Transfer& transfer = transfers_[exchange.get()];
    transfer.thread = this;
    transfer.exchange = exchange;
    transfer.easy.reset(::curl_easy_init());
    // With this header, a server that has no leader refuses at once, and ends its watches.
    std::vector<std::string> headers{"Grpc-Metadata-Hasleader: true",
                                     "Content-Type: application/json", "Expect:"};
    if (!exchange->token.empty()) headers.push_back("Authorization: " + printable(exchange->token));
    for (const std::string& header : headers)
      transfer.headers.reset(::curl_slist_append(transfer.headers.release(), header.c_str()));
    if (!transfer.easy || !configure(transfer) ||
        ::curl_multi_add_handle(multi_.get(), transfer.easy.get()) != CURLM_OK)
      conclude(transfer, CURLE_FAILED_INIT);
  }

  bool configure(Transfer& transfer) const {
    bool succeeded = true;
    const auto set = [&](CURLoption option, auto value) {
      succeeded = succeeded && ::curl_easy_setopt(transfer.easy.get(), option, value) == CURLE_OK;
    };
    set(CURLOPT_URL, transfer.exchange->url.c_str());
    set(CURLOPT_POSTFIELDS, transfer.exchange->body.c_str());
    set(CURLOPT_HTTPHEADER, transfer.headers.get());
    set(CURLOPT_PRIVATE, &transfer);
    set(CURLOPT_ERRORBUFFER, transfer.error_text.data());
    set(CURLOPT_WRITEFUNCTION, &on_bytes);
    set(CURLOPT_WRITEDATA, &transfer);
    set(CURLOPT_OPENSOCKETFUNCTION, &open_socket);
    set(CURLOPT_OPENSOCKETDATA, &transfer);
    set(CURLOPT_CLOSESOCKETFUNCTION, &close_socket);
    set(CURLOPT_PROXY, "");  // Whatever http_proxy and its like say.
    set(CURLOPT_NOSIGNAL, 1L);
    // With HTTP/2, a request that is given up would leave its silent connection to the next one.
    set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
    set(CURLOPT_TCP_KEEPALIVE, 1L);
    set(CURLOPT_TCP_KEEPIDLE, keepalive_seconds);
    set(CURLOPT_TCP_KEEPINTVL, keepalive_seconds);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    set(CURLOPT_QUICK_EXIT, 1L);  // Giving a request up does not wait for its name lookup.
#endif
    const EtcdOptions& options = target_.options;
    if (target_.tls) set(CURLOPT_SSLVERSION, static_cast<long>(CURL_SSLVERSION_TLSv1_2));
    if (!options.cert_file.empty()) set(CURLOPT_SSLCERT, options.cert_file.c_str());
    if (!options.key_file.empty()) set(CURLOPT_SSLKEY, options.key_file.c_str());
    if (options.ca_file.empty()) return succeeded;
    set(CURLOPT_CAINFO, options.ca_file.c_str());
    // The system's authorities would be trusted too. A libcurl that refuses this has no such
    // folder.
    ::curl_easy_setopt(transfer.easy.get(), CURLOPT_CAPATH, static_cast<const char*>(nullptr));
    return succeeded;
  }

  // It judges the address that is really dialled, whichever name led to it.
  static curl_socket_t open_socket(void* context, curlsocktype /*type*/, curl_sockaddr* peer) {
    Transfer& transfer = *static_cast<Transfer*>(context);
    SocketAddress address;
    address.length = std::min<socklen_t>(peer->addrlen, sizeof address.storage);
    std::memcpy(&address.storage, &peer->addr, address.length);
    if (const auto& why = transfer.thread->target_.why_loopback_only; why && !address.is_local()) {
      transfer.own_failure.emplace(
          make_error(Errc::unauthorized, "it is beyond loopback and has no TLS, and {}", *why),
          Failure::Kind::no_effect);
      return CURL_SOCKET_BAD;
    }
    const int socket = ::socket(peer->family, peer->socktype | SOCK_CLOEXEC, peer->protocol);
    if (socket < 0) return CURL_SOCKET_BAD;
    keep_from_children(socket);
    ::setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &dead_connection_ms,
                 sizeof dead_connection_ms);
    return socket;
  }

  static int close_socket(void* /*context*/, curl_socket_t socket) {
    stop_keeping(socket);
    return ::close(socket);
  }

  static std::size_t on_bytes(char* bytes, std::size_t /*one*/, std::size_t size, void* context) {
    Transfer& transfer = *static_cast<Transfer*>(context);
    {
      const std::lock_guard lock(transfer.exchange->mutex);
      if (transfer.exchange->received.size() > most_unread_bytes) {
        transfer.own_failure = overflow_failure();
        return 0;
      }
      transfer.exchange->received.append(bytes, size);
    }
    transfer.thread->announce(transfer.exchange);
    return size;
  }

  static Failure failure_of(const Transfer& transfer, CURLcode code) {
    using Kind = Failure::Kind;
    if (transfer.own_failure) return *transfer.own_failure;
    const std::string text =
        printable(transfer.error_text.front() != '\0' ? transfer.error_text.data()
                                                      : ::curl_easy_strerror(code));
    // In TLS 1.3, a server's verdict on the client's certificate comes after the handshake.
    if (code == CURLE_PEER_FAILED_VERIFICATION || text.find("alert") != std::string::npos)
      return Failure({Errc::unauthorized, "a certificate was not accepted: " + text},
                     Kind::no_effect);
    switch (code) {
      case CURLE_SSL_CERTPROBLEM:
      case CURLE_SSL_CACERT_BADFILE: return Failure({Errc::invalid_argument, text});
      case CURLE_COULDNT_RESOLVE_HOST:
      case CURLE_COULDNT_CONNECT:
      case CURLE_SSL_CONNECT_ERROR: return Failure({Errc::refused, text}, Kind::no_effect);
      case CURLE_UNSUPPORTED_PROTOCOL:
      case CURLE_WEIRD_SERVER_REPLY:
        return Failure({Errc::protocol_error, "it is no etcd: " + text}, Kind::no_effect);
      default: return Failure({Errc::peer_lost, text}, Kind::unanswered);
    }
  }

  void conclude(Transfer& transfer, CURLcode code) {
    const ExchangePtr exchange = transfer.exchange;
    const char* host = nullptr;
    if (code == CURLE_OK) ::curl_easy_getinfo(transfer.easy.get(), CURLINFO_LOCAL_IP, &host);
    {
      const std::lock_guard lock(exchange->mutex);
      if (host != nullptr) exchange->local_host = host;
      exchange->ending.emplace();
      if (code != CURLE_OK) exchange->ending.emplace(failure_of(transfer, code));
    }
    end(exchange.get());
    announce(exchange);
  }

  void end(HttpExchange* exchange) {
    if (const auto transfer = transfers_.extract(exchange))
      ::curl_multi_remove_handle(multi_.get(), transfer.mapped().easy.get());
  }

  Loop& loop_;
  const EtcdTarget& target_;
  std::unique_ptr<CURLM, decltype(&::curl_multi_cleanup)> multi_{nullptr, ::curl_multi_cleanup};
  std::map<HttpExchange*, Transfer> transfers_;

  std::mutex mutex_;
  std::vector<std::pair<ExchangePtr, bool>> orders_;
  std::set<ExchangePtr> news_;
  Fd news_fd_;
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

Result<HttpClient> HttpClient::start(Loop& loop, const EtcdTarget& target) {
  HttpClient client;
  client.thread_ = std::make_shared<HttpThread>(loop, target);
  FERRY_TRY(client.thread_->start());
  return client;
}

HttpResponse HttpClient::post(std::string url, std::string body, std::string token) const {
  auto exchange = std::make_shared<HttpExchange>();
  exchange->url = std::move(url);
  exchange->body = std::move(body);
  exchange->token = std::move(token);
  thread_->set_wanted(exchange, true);
  return {*thread_, std::move(exchange)};
}

HttpResponse::~HttpResponse() { thread_.set_wanted(exchange_, false); }

std::string HttpResponse::local_host() const {
  const std::lock_guard lock(exchange_->mutex);
  const std::string& host = exchange_->local_host;
  return host.find(':') == std::string::npos ? host : '[' + host + ']';
}

Task<Result<bool, Failure>> HttpResponse::read_more(Nanoseconds silence) {
  if (unread_.size() > most_unread_bytes) co_return overflow_failure();
  for (Result<void> waited;;) {
    {
      const std::lock_guard lock(exchange_->mutex);
      const auto& ending = exchange_->ending;
      if (!exchange_->received.empty()) break;
      if (ending && !*ending) co_return ending->error();
      if (ending) co_return false;
    }
    if (!waited) co_return Failure({Errc::timed_out, "it is silent"}, Failure::Kind::unanswered);
    auto* wait = new Pending<void>(thread_.loop(), "the wait for etcd");
    exchange_->reader.push_back(*wait);
    waited = co_await future_of(*wait).timeout(silence);
  }
  const std::lock_guard lock(exchange_->mutex);
  unread_ += std::exchange(exchange_->received, {});
  co_return true;
}

Task<Result<std::string, Failure>> HttpResponse::whole_body(Nanoseconds silence) {
  while (true) {
    FERRY_CO_TRY(const bool more, co_await read_more(silence));
    if (!more) co_return std::move(unread_);
  }
}

Task<Result<std::string, Failure>> HttpResponse::next_line(Nanoseconds silence) {
  for (std::size_t searched = 0;;) {
    if (const std::size_t end = unread_.find('\n', searched); end != std::string::npos) {
      std::string line = unread_.substr(0, end);
      unread_.erase(0, end + 1);
      co_return line;
    }
    searched = unread_.size();
    FERRY_CO_TRY(const bool more, co_await read_more(silence));
    if (more) continue;
    if (!unread_.empty()) co_return std::exchange(unread_, {});
    co_return Failure({Errc::peer_lost, "it ended the response"}, Failure::Kind::unanswered);
  }
}

}  // namespace ferry::detail::directory
