#include <ferry/actor/remote.hpp>

using Scaler = ferry::TypedActor<caf::result<double>(double)>;

ferry::Future<double> scale(const ferry::Worker& worker, const Scaler& scaler) {
  // `request` is not checked, and ignores the answer unless it is given a type.
  const ferry::Future<void> unchecked = ferry::request(worker, scaler, "one");
#ifdef REQUEST_WHAT_THE_INTERFACE_LACKS
  ferry::typed_request(worker, scaler, 1).detach();
#endif
  return ferry::typed_request(worker, scaler, 1.0);
}
