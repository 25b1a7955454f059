#include "tools/bench/plot.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tools/bench/rows.hpp"

namespace ferry::bench {
namespace {

constexpr double panel_width = 380;
constexpr double panel_height = 280;

/// Logarithmic axes: sizes from 8 B to 64 MiB, and values over whole powers of ten.
struct Panel {
  Pattern pattern;
  std::string_view title;
  int lowest_power;
  int highest_power;

  [[nodiscard]] bool shows(const Point& point, Link link) const {
    return point.test.link == link && point.test.pattern == pattern;
  }
  [[nodiscard]] static double x(std::uint64_t size) {
    return (std::log2(static_cast<double>(size)) - 3) / 23 * panel_width;
  }
  [[nodiscard]] double y(double value) const {
    return (highest_power - std::log10(value)) / (highest_power - lowest_power) * panel_height;
  }
  [[nodiscard]] double value(std::uint64_t size, double seconds) const {
    return pattern == Pattern::ping_pong ? seconds * 1e6
                                         : static_cast<double>(size) / seconds / (1 << 20);
  }
};

std::string svg_text(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format("<text x='{:.0f}' y='{:.0f}' text-anchor='{}'>{}</text>\n", x, y, anchor,
                     text);
}

std::string axes(const Panel& panel) {
  std::string svg = svg_text(panel_width / 2, -12, "middle", panel.title);
  for (int power = panel.lowest_power; power <= panel.highest_power; ++power) {
    const double value = std::pow(10, power);
    svg += fmt::format("<path d='M0 {:.0f}h{}' stroke='#ddd'/>\n", panel.y(value), panel_width);
    svg += svg_text(-6, panel.y(value) + 4, "end", fmt::format("{:g}", value));
  }
  for (std::uint64_t size = 8; size < 64 << 20; size *= 16) {
    svg += fmt::format("<path d='M{:.0f} 0v{}' stroke='#ddd'/>\n", Panel::x(size), panel_height);
    svg += svg_text(Panel::x(size), panel_height + 18, "middle", size_text(size));
  }
  return svg;
}

std::string stroke(Link link, double Point::* who) {
  return fmt::format("fill='none' stroke-width='2' stroke='{}' stroke-dasharray='{}'",
                     who == &Point::ferry ? "#0b62c4" : "#d9730d",
                     link == Link::shm ? "none" : "5 3");
}

std::string curve(const Panel& panel, const std::vector<Point>& points, Link link,
                  double Point::* who) {
  std::string corners;
  for (const Point& point : points) {
    if (!panel.shows(point, link)) continue;
    corners += fmt::format("{:.1f},{:.1f} ", Panel::x(point.test.size),
                           panel.y(panel.value(point.test.size, point.*who)));
  }
  return fmt::format("<polyline points='{}' {}/>\n", corners, stroke(link, who));
}

}  // namespace

std::string plot(const std::vector<Point>& points) {
  std::string svg =
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 920 380' font-family='sans-serif' "
      "font-size='12'>\n<rect width='920' height='380' fill='white'/>\n";
  double left = 60;
  for (const Panel& panel : {Panel{Pattern::ping_pong, "Latency, microseconds", -1, 5},
                             Panel{Pattern::stream, "Bandwidth, MiB/s", -1, 5}}) {
    svg += fmt::format("<g transform='translate({} 35)'>\n{}", left, axes(panel));
    double key = 0;
    for (const Link link : {Link::shm, Link::tcp}) {
      const auto is_drawn = [&](const Point& point) { return panel.shows(point, link); };
      if (std::ranges::none_of(points, is_drawn)) continue;
      for (const auto who : {&Point::ferry, &Point::ucx}) {
        svg += curve(panel, points, link, who);
        svg += fmt::format("<path d='M{} 322h20' {}/>\n", key, stroke(link, who));
        svg += svg_text(key + 24, 326, "start",
                        (who == &Point::ferry ? "Ferry, " : "UCX, ") + name_of(link));
        key += 98;
      }
    }
    svg += "</g>\n";
    left += panel_width + 80;
  }
  return svg + "</svg>\n";
}

}  // namespace ferry::bench
