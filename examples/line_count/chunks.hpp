#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <deque>
#include <filesystem>
#include <memory>
#include <optional>

#include "job.hpp"

namespace line_count {

/// `Bytes`, so that a chunk can be sent again if its counter dies.
struct Chunk {
  std::uint64_t number = 0;
  ferry::Bytes data;
};

/// A file as chunks, read when they are asked for: memory holds only those that are being counted.
class Chunks {
 public:
  static ferry::Result<Chunks> open(const std::string& path) {
    Chunks chunks(path);
    // Opening a directory works; reading it does not.
    std::FILE* file = chunks.file_.get();
    if (file == nullptr || (std::ungetc(std::fgetc(file), file) == EOF && std::ferror(file) != 0)) {
      return chunks.read_error();
    }
    return chunks;
  }

  /// A chunk that came back, or else the file's next. Nothing when there is neither.
  ferry::Result<std::optional<Chunk>> next() {
    if (!returned_.empty()) {
      Chunk chunk = std::move(returned_.front());
      returned_.pop_front();
      return std::optional(std::move(chunk));
    }
    FERRY_TRY(auto buffer, ferry::Buffer::allocate(chunk_size_));
    const std::size_t size = std::fread(buffer.bytes().data(), 1, buffer.size(), file_.get());
    if (std::ferror(file_.get()) != 0) return read_error();
    if (size == 0) return std::optional<Chunk>();
    FERRY_TRY(auto data, std::move(buffer).freeze().slice(0, size));
    return std::optional(Chunk{read_++, std::move(data)});
  }

  void give_back(Chunk chunk) { returned_.push_back(std::move(chunk)); }

  [[nodiscard]] bool some_came_back() const noexcept { return !returned_.empty(); }

  /// Whether a third of the file has been read. A pipe counts as a file of size 0.
  [[nodiscard]] bool well_under_way() const noexcept { return read_ * chunk_size_ >= size_ / 3; }

 private:
  struct Close {
    void operator()(std::FILE* file) const noexcept { std::fclose(file); }
  };

  explicit Chunks(const std::string& path) : path_(path) {
    std::error_code no_size;
    size_ = std::filesystem::file_size(path, no_size);
    if (no_size) size_ = 0;
    // A small file is cut small, so that every counter gets some of it.
    chunk_size_ =
        std::clamp<std::uint64_t>(no_size ? largest_chunk : size_ / 64, 16, largest_chunk);
    file_.reset(std::fopen(path.c_str(), "rbe"));
  }

  [[nodiscard]] ferry::Error read_error() const {
    const std::error_code cause(errno, std::generic_category());
    return {ferry::Errc::system, "cannot read " + path_ + ": " + cause.message(), cause};
  }

  static constexpr std::uint64_t largest_chunk = 1 << 20;

  std::string path_;
  std::unique_ptr<std::FILE, Close> file_;
  std::uint64_t size_ = 0;
  std::uint64_t chunk_size_ = 0;
  std::uint64_t read_ = 0;
  std::deque<Chunk> returned_;
};

}  // namespace line_count
