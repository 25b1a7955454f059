#pragma once

#include "ferry/method.hpp"
#include "python/native/results.hpp"

// The methods that Python calls and serves. A call with no stream is a plain one.

namespace ferry::python {

using Items = StreamOf<Bytes>;
using ItemReader = Consumable<Reader<Bytes>>;

struct ItemWriter {
  Consumable<Writer<Bytes>> writer;
  Worker worker;
};

inline nb::object to_python(Reader<Bytes> reader) {
  return nb::cast(ItemReader(std::move(reader), "the stream is closed"));
}

inline nb::object to_python(Writer<Bytes> writer, Worker worker) {
  return nb::cast(ItemWriter{{std::move(writer), "the stream is closed"}, std::move(worker)});
}

}  // namespace ferry::python
