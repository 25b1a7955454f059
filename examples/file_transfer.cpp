// Copies a file between two processes, with a progress bar on a terminal:
//
//   file_transfer receive ADDRESS FILE
//   file_transfer send ADDRESS FILE

#include <unistd.h>

#include <ferry/ferry.hpp>
#include <filesystem>
#include <fstream>
#include <iostream>

namespace {

using ferry::Result;

constexpr std::uint64_t piece_size = 1 << 20;

ferry::Error file_error(const std::string& action, const std::string& path) {
  return {ferry::Errc::system,
          "cannot " + action + ' ' + path + ": " + std::generic_category().message(errno)};
}

void show_progress(std::uint64_t done, std::uint64_t size) {
  if (::isatty(STDERR_FILENO) == 0) return;
  const std::uint64_t filled = 40 * done / size;
  std::cerr << "\r[" << std::string(filled, '#') << std::string(40 - filled, ' ') << "] "
            << 100 * done / size << (done == size ? "%\n" : "%");
}

Result<void> send_file(const ferry::Worker& worker, const std::string& address,
                       const std::string& path) {
  std::error_code failure;
  const std::uint64_t size = std::filesystem::file_size(path, failure);
  if (failure) return ferry::Error(ferry::Errc::system, path + ": " + failure.message());
  std::ifstream file(path, std::ios::binary);
  FERRY_TRY(const ferry::Endpoint peer, worker.connect(address).wait());
  FERRY_TRY(peer.send_value("size", size).wait());
  for (std::uint64_t sent = 0; sent < size;) {
    // On one host, the receiver takes such a buffer over with no copy.
    FERRY_TRY(ferry::Buffer piece, worker.allocate_buffer(std::min(piece_size, size - sent)));
    if (!file.read(static_cast<char*>(piece.data()), static_cast<std::streamsize>(piece.size())))
      return file_error("read", path);
    sent += piece.size();
    FERRY_TRY(peer.send("piece", std::move(piece)).wait());
    show_progress(sent, size);
  }
  FERRY_TRY(peer.recv("stored").wait());
  return {};
}

Result<void> receive_file(const ferry::Worker& worker, const std::string& address,
                          const std::string& path) {
  if (std::filesystem::exists(path)) return ferry::Error(ferry::Errc::refused, path + " exists");
  FERRY_TRY(const ferry::Listener listener, worker.listen(address).wait());
  // A transfer that is cut short never looks whole.
  std::ofstream file(path + ".part", std::ios::binary);
  if (!file) return file_error("write", path);
  std::cout << "listening on " << listener.address() << '\n' << std::flush;
  FERRY_TRY(const ferry::Endpoint peer, listener.accept().wait());
  FERRY_TRY(const auto size, peer.recv_value<std::uint64_t>("size").wait());
  for (std::uint64_t received = 0; received < size;) {
    FERRY_TRY(const ferry::Message piece, peer.recv("piece").wait());
    if (!(file << piece.data.text() << std::flush)) return file_error("write", path);
    received += piece.data.size();
  }
  if (std::rename((path + ".part").c_str(), path.c_str()) != 0) return file_error("write", path);
  std::cout << "received " << size << " bytes\n";
  return peer.send_copy("stored", "").wait();
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view role = argc == 4 ? argv[1] : "";
  if (role != "send" && role != "receive") {
    std::cerr << "usage: file_transfer send|receive ADDRESS FILE\n";
    return 2;
  }
  const auto context = ferry::Context::create().expect("start ferry");
  const auto worker = context.spawn_worker().expect("spawn a worker");
  const auto outcome = (role == "send" ? send_file : receive_file)(worker, argv[2], argv[3]);
  if (!outcome) std::cerr << "file_transfer: " << outcome.error().message() << '\n';
  return outcome ? 0 : 1;
}
