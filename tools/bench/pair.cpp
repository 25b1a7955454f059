#include "tools/bench/pair.hpp"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <iostream>
#include <system_error>

#include "tools/process/process.hpp"

namespace ferry::bench {
namespace {

constexpr unsigned seconds_allowed = 120;

pid_t start(int core, const std::function<void()>& work) {
  const auto child = static_cast<pid_t>(checked(::fork(), "fork"));
  if (child != 0) return child;
  ::alarm(seconds_allowed);
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &descriptors);
  try {
    if (!tools::pin_to_core(core)) throw std::runtime_error("the benchmark needs cores 0 and 1");
    work();
    ::_exit(0);
  } catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    ::_exit(1);
  }
}

sockaddr_in loopback(std::uint16_t port) {
  return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
}

int open_socket() {
  const auto socket =
      static_cast<int>(checked(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  const int on = 1;
  checked(::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
  return socket;
}

}  // namespace

std::string program_beside(const std::string& name) {
  return std::filesystem::path(tools::own_program()).replace_filename(name);
}

long checked(long result, const char* action) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), action);
  return result;
}

void* shared_memory(std::size_t size) {
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  checked(memory == MAP_FAILED ? -1 : 0, "mmap");
  return memory;
}

double run_pair(const std::function<double()>& client, const std::function<void()>& server) {
  auto* result = static_cast<double*>(shared_memory(sizeof(double)));
  bool failed = false;
  for (const pid_t child :
       {start(server_core, server), start(client_core, [&] { *result = client(); })}) {
    int status = 0;
    checked(::waitpid(child, &status, 0), "waitpid");
    failed |= status != 0;
  }
  if (failed) throw std::runtime_error("a contender's process failed");
  return *result;
}

LoopbackListener::LoopbackListener() : socket_(open_socket()) {
  sockaddr_in address = loopback(0);
  socklen_t size = sizeof address;
  checked(::bind(socket_, reinterpret_cast<sockaddr*>(&address), size), "bind");
  checked(::listen(socket_, 1), "listen");
  checked(::getsockname(socket_, reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
  port_ = ntohs(address.sin_port);
}

LoopbackListener::~LoopbackListener() { ::close(socket_); }

int LoopbackListener::accept() const {
  return static_cast<int>(checked(::accept(socket_, nullptr, nullptr), "accept"));
}

int LoopbackListener::connect() const {
  const int socket = open_socket();
  const sockaddr_in address = loopback(port_);
  checked(::connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address),
          "connect");
  return socket;
}

}  // namespace ferry::bench
