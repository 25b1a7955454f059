#include "protocol/collective/signature.hpp"

#include <fmt/ranges.h>

#include "core/diagnostics/error.hpp"

namespace ferry::detail {
namespace {

std::string argument_of(const CollectiveCall& call) {
  const Signature& signature = call.signature;
  if (signature.kind == CollectiveKind::all_to_all)
    return signature.type == untyped ? "buffers" : "tensors";
  if (call.any_shape) return signature.type == untyped ? "an empty buffer" : "an empty tensor";
  const std::string_view part = signature.kind == CollectiveKind::scatter ? "a part that is " : "";
  if (signature.type == untyped)
    return fmt::format("{}a buffer of {} bytes", part, fmt::join(call.shape, " by "));
  return fmt::format("{}a tensor of {} with the shape {}", part, to_string(signature.type),
                     call.shape);
}

}  // namespace

std::string_view name_of(CollectiveKind kind) noexcept {
  switch (kind) {
    case CollectiveKind::barrier: return "barrier";
    case CollectiveKind::broadcast: return "broadcast";
    case CollectiveKind::reduce: return "reduce";
    case CollectiveKind::all_reduce: return "all_reduce";
    case CollectiveKind::reduce_scatter: return "reduce_scatter";
    case CollectiveKind::gather: return "gather";
    case CollectiveKind::all_gather: return "all_gather";
    case CollectiveKind::scatter: return "scatter";
    case CollectiveKind::all_to_all: return "all_to_all";
    case CollectiveKind::split: return "split";
  }
  return "an unknown collective";
}

std::string_view name_of(Reduction reduction) noexcept {
  switch (reduction) {
    case Reduction::sum: return "sum";
    case Reduction::product: return "product";
    case Reduction::min: return "min";
    case Reduction::max: return "max";
  }
  return "unknown";
}

Error mismatch(const CollectiveCall& first, const CollectiveCall& second) {
  const auto differ = [&](std::string_view what, std::string_view verb, const auto& of) {
    return make_error(Errc::invalid_argument,
                      "the ranks disagree on the {}: rank {} {} {}, and rank {} {} {}", what,
                      first.rank, verb, of(first), second.rank, verb, of(second));
  };
  const Signature& one = first.signature;
  const Signature& other = second.signature;
  if (one.kind != other.kind) {
    return differ("operation", "called",
                  [](const CollectiveCall& call) { return name_of(call.signature.kind); });
  }
  if (one.root != other.root)
    return differ("root", "gave", [](const CollectiveCall& call) { return call.signature.root; });
  if (one.reduction != other.reduction) {
    return differ("reduction", "asked for",
                  [](const CollectiveCall& call) { return name_of(call.signature.reduction); });
  }
  const std::string_view what = one.type != other.type ? "type"
                                : one.type == untyped  ? "size"
                                                       : "size or shape";
  return differ(what, "has", argument_of);
}

}  // namespace ferry::detail
