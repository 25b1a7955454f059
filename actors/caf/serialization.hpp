#pragma once

#include <caf/binary_deserializer.hpp>
#include <caf/binary_serializer.hpp>
#include <caf/proxy_registry.hpp>
#include <span>

#include "actors/caf/compat.hpp"

#if CAF_MAJOR_VERSION == 0
#include "actors/caf/checked_deserializer.hpp"
#endif

// Writes and reads CAF's binary format, with one interface for CAF 0.17 and 1.x. Messages and actor
// handles need a system; plain values do not.

namespace ferry::detail {

#if CAF_MAJOR_VERSION == 0

using Encoded = std::vector<char>;

/// The execution unit through which CAF 0.17's serializers find the system and the proxy registry.
struct CodecContext final : caf::execution_unit {
  CodecContext(caf::actor_system* system, caf::proxy_registry* proxies) : execution_unit(system) {
    proxy_registry_ptr(proxies);
  }
  void exec_later(caf::resumable* actor) override { system().scheduler().enqueue(actor); }
  caf::execution_unit* if_any() { return system_ != nullptr ? this : nullptr; }
};

/// Serializes values by appending to `bytes`.
class Encoder : Immovable {
 public:
  Encoder(caf::actor_system* system, Encoded& bytes)
      : context_(system, nullptr), sink_(context_.if_any(), bytes) {}

  Sink& sink() noexcept { return sink_; }
  caf::error write(const caf::message& message);
  caf::error write(const caf::node_id& node) { return node.serialize(sink_); }

 private:
  CodecContext context_;
  caf::binary_serializer sink_;
};

class Decoder : Immovable {
 public:
  Decoder(caf::proxy_registry* proxies, std::span<const std::byte> bytes)
      : context_(proxies != nullptr ? &proxies->system() : nullptr, proxies),
        source_(context_.if_any(), bytes) {}

  ByteSource& source() noexcept { return source_; }
  [[nodiscard]] std::size_t remaining() const noexcept { return source_.remaining(); }

  caf::error read(caf::message& message);
  caf::error read(caf::node_id& node) { return node.deserialize(source_); }

 private:
  CodecContext context_;
  CheckedDeserializer source_;
};

#else

using Encoded = caf::byte_buffer;

class Encoder : Immovable {
 public:
  Encoder(caf::actor_system* system, Encoded& bytes)
      : sink_(system != nullptr ? Sink(*system, bytes) : Sink(bytes)) {}

  Sink& sink() noexcept { return sink_; }

  template <class T>
  caf::error write(const T& value) {
    return run_inspector(sink_, value);
  }

 private:
  Sink sink_;
};

class Decoder : Immovable {
 public:
  Decoder(caf::proxy_registry* proxies, std::span<const std::byte> bytes)
      : outer_(caf::proxy_registry::current()),
        source_(proxies != nullptr ? ByteSource(proxies->system(), bytes.data(), bytes.size())
                                   : ByteSource(bytes.data(), bytes.size())) {
    caf::proxy_registry::current(proxies);
  }
  ~Decoder() { caf::proxy_registry::current(outer_); }

  ByteSource& source() noexcept { return source_; }
  [[nodiscard]] std::size_t remaining() const noexcept { return source_.remaining(); }

  template <class T>
  caf::error read(T& value) {
    return run_inspector(source_, value);
  }

 private:
  caf::proxy_registry* outer_;
  ByteSource source_;
};

#endif

}  // namespace ferry::detail
