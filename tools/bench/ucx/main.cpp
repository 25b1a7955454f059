// UCX's side of the cases that `ucx_perftest` has no test for: `match SIZE ITERS` and
// `open SIZE ITERS`, as in contenders.hpp.

#include <arpa/inet.h>
#include <ucp/api/ucp.h>

#include <atomic>
#include <iostream>
#include <vector>

#include "tools/bench/pair.hpp"

namespace {

using namespace ferry::bench;

void check(ucs_status_t status) {
  if (status != UCS_OK) throw std::runtime_error(ucs_status_string(status));
}

/// It lives until its process exits.
class UcxWorker {
 public:
  UcxWorker() {
    ucp_params_t wanted{};
    wanted.field_mask = UCP_PARAM_FIELD_FEATURES;
    wanted.features = UCP_FEATURE_TAG;
    ucp_context_h context = nullptr;
    check(ucp_init(&wanted, nullptr, &context));
    const ucp_worker_params_t defaults{};
    check(ucp_worker_create(context, &defaults, &handle));
  }

  [[nodiscard]] ucp_ep_h open(const ucp_ep_params_t& where) const {
    ucp_ep_h endpoint = nullptr;
    check(ucp_ep_create(handle, &where, &endpoint));
    return endpoint;
  }

  void await(ucs_status_ptr_t request) const {
    if (!UCS_PTR_IS_PTR(request)) return check(UCS_PTR_STATUS(request));
    while (ucp_request_check_status(request) == UCS_INPROGRESS) ucp_worker_progress(handle);
    check(ucp_request_check_status(request));
    ucp_request_free(request);
  }

  ucp_worker_h handle = nullptr;
};

double match(const Case& test) {
  const UcxWorker worker;
  ucp_address_t* address = nullptr;
  std::size_t length = 0;
  check(ucp_worker_get_address(worker.handle, &address, &length));
  ucp_ep_params_t itself{};
  itself.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
  itself.address = address;
  ucp_ep_h endpoint = worker.open(itself);
  const ucp_request_param_t plain{};
  std::uint64_t inbox = 0;
  const auto post = [&](std::uint64_t tag) {
    return ucp_tag_recv_nbx(worker.handle, &inbox, 8, tag << 8, ~std::uint64_t{0xff}, &plain);
  };
  for (std::uint64_t tag = 0; tag + 1 < test.size; ++tag) post(tag);
  return time_per_message(test, [&](std::uint64_t count) {
    for (; count > 0; --count) {
      ucs_status_ptr_t receiving = post(test.size);
      worker.await(ucp_tag_send_nbx(endpoint, &count, 8, test.size << 8 | 1, &plain));
      worker.await(receiving);
    }
  });
}

struct Meeting {
  sockaddr_in address{AF_INET, htons(LoopbackListener().port()), {htonl(INADDR_LOOPBACK)}, {}};
  std::atomic<bool> listening = false;
  std::atomic<bool> done = false;

  [[nodiscard]] ucs_sock_addr_t where() const {
    return {reinterpret_cast<const sockaddr*>(&address), sizeof address};
  }
};

void accept_all(Meeting& meeting) {
  UcxWorker worker;
  ucp_listener_params_t wanted{};
  wanted.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
  wanted.sockaddr = meeting.where();
  const auto accept = [](ucp_conn_request_h request, void* self) {
    ucp_ep_params_t accepted{};
    accepted.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    accepted.conn_request = request;
    static_cast<void>(static_cast<UcxWorker*>(self)->open(accepted));
  };
  wanted.conn_handler = {accept, &worker};
  ucp_listener_h listener = nullptr;
  check(ucp_listener_create(worker.handle, &wanted, &listener));
  meeting.listening = true;
  while (!meeting.done) ucp_worker_progress(worker.handle);
}

double open_all(const Case& test, Meeting& meeting) {
  const UcxWorker worker;
  while (!meeting.listening) ucp_worker_progress(worker.handle);
  ucp_ep_params_t server{};
  server.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR;
  server.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
  server.sockaddr = meeting.where();
  const ucp_request_param_t plain{};
  const double seconds = time_per_message(test, [&](std::uint64_t count) {
    std::vector<ucs_status_ptr_t> flushes(count);
    for (auto& flushing : flushes) flushing = ucp_ep_flush_nbx(worker.open(server), &plain);
    for (ucs_status_ptr_t flushing : flushes) worker.await(flushing);
  });
  meeting.done = true;
  return seconds;
}

double run(const std::string& name, const Case& test) {
  if (name == "match") return run_pair([&] { return match(test); }, [] {});
  auto& meeting = *new (shared_memory(sizeof(Meeting))) Meeting;
  return run_pair([&] { return open_all(test, meeting); }, [&] { accept_all(meeting); });
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4) throw std::runtime_error("usage: ferry-bench-ucx match|open SIZE ITERS");
    const Case test{Link::shm, Pattern::one_by_one, std::stoull(argv[2]), std::stoull(argv[3])};
    const double seconds = run(argv[1], test);
    std::cout << "seconds=" << seconds << '\n';
    return 0;
  } catch (const std::exception& failure) {
    std::cerr << "ferry-bench-ucx: " << failure.what() << '\n';
    return 1;
  }
}
