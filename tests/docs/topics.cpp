// The code in docs/topics.md, word for word.

#include <ferry/topic.hpp>
#include <iostream>

namespace snippets {

ferry::Task<ferry::Result<void>> print_prices(const ferry::Cluster& cluster) {
  FERRY_CO_TRY(const auto topic, ferry::Topic::open(cluster, "prices"));
  FERRY_CO_TRY(const auto prices, co_await topic.subscribe());
  while (true) {
    FERRY_CO_TRY(const double price, co_await prices.next<double>());
    std::cout << price << '\n';
  }
}

ferry::Task<ferry::Result<void>> announce(const ferry::Topic& topic, double price) {
  co_return co_await topic.publish(price);
}

caf::behavior display(caf::event_based_actor* self, const ferry::Topic* topic) {
  topic->subscribe(self, {.overflow = ferry::Overflow::drop, .max_events = 100}).detach();
  return {[](double price) { std::cout << price << '\n'; }};
}

}  // namespace snippets
