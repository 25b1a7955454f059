#pragma once

#include <utility>

#include "tests/support/testing.hpp"

namespace ferry::testing {

using Options = std::vector<std::pair<std::string, std::string>>;

/// Whether tests/verbs/run has started this run. The link is then verbs alone.
bool testing_verbs();

/// An emulated adapter moves 20 MB/s, so over verbs a test does less.
template <class T>
T thinned(T usual, T over_verbs) {
  return testing_verbs() ? over_verbs : usual;
}

/// The same, and also under a sanitizer, where each round of a test takes ten times as long. The
/// optimised builds do the usual amount.
template <class T>
T thinned_when_slow(T usual, T fewer) {
#ifdef FERRY_SANITIZED
  static_cast<void>(usual);
  return fewer;
#else
  return thinned(usual, fewer);
#endif
}

/// Runs the rest of the test once for each link: shared memory with and without cross-memory
/// attach, and TCP with and without TLS. Returns the options that select it, followed by `more`.
Options each_link(const Options& more = {});

/// The options as variables, for another process.
std::vector<std::string> environment_with(const Options& options);

Config config_with(const Options& options);

/// A context with one worker.
struct Node {
  explicit Node(const Options& options = {}, bool local = false);
  explicit Node(std::initializer_list<Options::value_type> options) : Node(Options(options)) {}

  Context context;
  Worker worker;
};

/// One end of a connection.
struct Side : Node {
  using Node::Node;

  /// For keeping the two sides in step, in a channel of its own.
  void tell() const;
  void hear() const;

  /// Returns once the connection has ended, with the reason.
  [[nodiscard]] Error await_ending() const;

  [[nodiscard]] const Endpoint& peer() const { return endpoints.front(); }

  /// The handle itself, leaving this side with none.
  Endpoint take_peer();

  std::vector<Endpoint> endpoints;
};

/// What the other process does. When it returns, that process shuts its context down and exits.
using Script = void (*)(Side& side);

/// The first base of `Pair`, so that the processes are waited for after its context has shut down.
struct PeerProcesses {
  std::vector<std::unique_ptr<Process>> processes;
};

/// The test's end of a connection to another process, which has the same options. The destructor
/// closes the connection, and then checks that the script succeeds. See `Process`.
struct Pair : PeerProcesses, Side {
  enum class Remote : std::uint8_t { threaded, local };

  Pair(const Options& options, Script script, Remote remote = Remote::threaded);
  Pair(const Pair&) = delete;
  Pair& operator=(const Pair&) = delete;
  ~Pair();

  /// Connects one more process to the same worker.
  Process& add(Script script, Remote remote = Remote::threaded);

  /// Waits for the other processes with the connections still open, and checks that their scripts
  /// succeeded.
  void finish();

  [[nodiscard]] Process& process() const { return *processes.front(); }

  Options options;
  Listener listener;
};

/// `pattern` in a buffer from `Worker::allocate_buffer`.
Buffer pooled_pattern(const Worker& worker, std::size_t size, std::uint64_t seed = 0);

/// Sends every message back under its tag, until the connection ends.
void echo(Side& side);

/// Does nothing until the connection ends.
void idle(Side& side);

/// Two connected endpoints of one worker.
struct Loopback {
  explicit Loopback(const Worker& worker, const std::string& address = "127.0.0.1:0");

  Listener listener;
  Endpoint client;
  Endpoint server;
};

}  // namespace ferry::testing
