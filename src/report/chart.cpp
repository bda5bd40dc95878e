#include "report/chart.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace wavetune::detail {
namespace {

constexpr int kLeft = 62;
constexpr int kRight = 18;
constexpr int kTop = 10;
constexpr int kBottom = 44;

Axis widened(Axis axis) {
  if (!(axis.high > axis.low)) axis.high = axis.logarithmic ? axis.low * 2 : axis.low + 1;
  return axis;
}

double position(const Axis& axis, double value) {
  return axis.logarithmic ? std::log(value / axis.low) / std::log(axis.high / axis.low)
                          : (value - axis.low) / (axis.high - axis.low);
}

std::vector<double> ticks(const Axis& axis) {
  constexpr double kMostTicks = 7;
  const auto warp = [&](double value) { return axis.logarithmic ? std::log2(value) : value; };
  const double span = warp(axis.high) - warp(axis.low);
  double step = std::ceil(span / kMostTicks);
  if (!axis.logarithmic) {
    const double decade = std::pow(10, std::floor(std::log10(span / kMostTicks)));
    for (const double factor : {10, 5, 2, 1}) {
      if (span / (factor * decade) <= kMostTicks) step = factor * decade;
    }
  }
  std::vector<double> values;
  const double first = std::ceil(warp(axis.low) / step - 1e-9) * step;
  for (int i = 0; i <= kMostTicks && first + i * step <= warp(axis.high) + step * 1e-9; ++i) {
    values.push_back(axis.logarithmic ? std::exp2(first + i * step) : first + i * step + 0.0);
  }
  return values;
}

}  // namespace

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const bool special = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    escaped += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return escaped;
}

std::string series_colour(std::size_t index) {
  constexpr std::array kFirst{"#0072b2", "#e69f00", "#009e73", "#cc79a7",
                              "#56b4e9", "#d55e00", "#7b5ea7", "#a6a61c"};
  if (index < kFirst.size()) return kFirst.at(index);
  return fmt::format("hsl({},{}%,{}%)", index * 137 % 360, 40 + index % 3 * 15,
                     42 + index % 4 * 10);
}

Chart::Chart(Axis x, Axis y, int width, int height)
    : x_(widened(std::move(x))), y_(widened(std::move(y))), width_(width), height_(height) {}

// Marks are drawn in a nested <svg>, which clips them, so these count from the plot's corner.
double Chart::x_pixel(double x) const { return position(x_, x) * (width_ - kLeft - kRight); }
double Chart::y_pixel(double y) const { return (1 - position(y_, y)) * (height_ - kTop - kBottom); }

void Chart::line(std::span<const ChartPoint> points, std::string_view colour, double width) {
  marks_ +=
      fmt::format(R"(<polyline fill="none" stroke="{}" stroke-width="{}" points=")", colour, width);
  for (const ChartPoint& point : points)
    marks_ += fmt::format("{:.1f},{:.1f} ", x_pixel(point.x), y_pixel(point.y));
  marks_ += "\"/>";
}

void Chart::dot(ChartPoint point, std::string_view colour, std::string_view tooltip) {
  marks_ += fmt::format(
      R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}" opacity=".75"><title>{}</title></circle>)",
      x_pixel(point.x), y_pixel(point.y), colour, escape_html(tooltip));
}

void Chart::cell(ChartPoint from, ChartPoint to, std::string_view colour,
                 std::string_view tooltip) {
  marks_ += fmt::format(
      R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" fill="{}"><title>{}</title></rect>)",
      x_pixel(from.x), y_pixel(to.y), x_pixel(to.x) - x_pixel(from.x) + 0.6,
      y_pixel(from.y) - y_pixel(to.y) + 0.6, colour, escape_html(tooltip));
}

void Chart::label(std::string_view colour, std::string_view text) {
  legend_ += fmt::format(R"(<li><i style="background:{}"></i>{}</li>)", colour, escape_html(text));
}

std::string Chart::figure(std::string_view caption) const {
  const int plot_width = width_ - kLeft - kRight;
  const int plot_height = height_ - kTop - kBottom;
  std::string text = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{}">)", width_,
                                 height_, escape_html(caption));
  for (const double x : ticks(x_)) {
    text += fmt::format(
        R"(<path class="grid" d="M{0:.1f} {1}v{2}"/><text x="{0:.1f}" y="{3}" text-anchor="middle">{4:g}</text>)",
        kLeft + x_pixel(x), kTop, plot_height, height_ - kBottom + 16, x);
  }
  for (const double y : ticks(y_)) {
    text += fmt::format(
        R"(<path class="grid" d="M{0} {1:.1f}h{2}"/><text x="{3}" y="{1:.1f}" dy="4" text-anchor="end">{4:g}</text>)",
        kLeft, kTop + y_pixel(y), plot_width, kLeft - 6, y);
  }
  text += fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">{}</text>)",
                      kLeft + plot_width / 2, height_ - 6, escape_html(x_.title));
  text += fmt::format(
      R"svg(<text transform="translate(13 {}) rotate(-90)" text-anchor="middle">{}</text>)svg",
      kTop + plot_height / 2, escape_html(y_.title));
  text += fmt::format(R"(<svg x="{}" y="{}" width="{}" height="{}">{}</svg></svg>)", kLeft, kTop,
                      plot_width, plot_height, marks_);
  return fmt::format("<figure>{}<ul class=\"legend\">{}</ul><figcaption>{}</figcaption></figure>\n",
                     text, legend_, escape_html(caption));
}

}  // namespace wavetune::detail
