#pragma once

// What the processes of the inference service say to each other.

#include <cstdint>
#include <ferry/ferry.hpp>
#include <string>
#include <vector>

namespace inference {

struct Prompt {
  std::vector<std::string> words;
  std::uint64_t first = 0;  ///< The position of the first token that is wanted.
  std::uint64_t end = 0;    ///< And of the first that is not.
};

struct Token {
  std::uint64_t position = 0;
  std::string text;
  std::string decoder;  ///< The address of the process that has made it.
};

/// The router and the decoders both serve this.
inline constexpr ferry::Method<Prompt, ferry::StreamOf<Token>> generate("generate");

/// Gives one key, to the prompt's KV blocks. They are the caller's until it ends the call.
inline constexpr ferry::Method<Prompt, ferry::StreamOf<ferry::RegionKey>> prefill("prefill");

/// Answers once this process, and each that it calls, holds nothing for any request.
inline constexpr ferry::Method<void, void> await_idle("await idle");

using Status = ferry::Result<void>;

// Each adds its handlers to the worker.
Status serve_prefill(const ferry::Worker& worker);
void serve_decode(const ferry::Worker& worker, const std::string& own,
                  const std::string& prefiller);
void serve_router(const ferry::Worker& worker, const std::vector<std::string>& decoders);

/// Starts all the processes, and uses the service while it cancels requests and kills processes.
Status run_demo();

}  // namespace inference
