// Small SVG charts for the report.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace wavetune::detail {

/// Text made safe for HTML content and quoted attributes.
std::string escape_html(std::string_view text);

/// A colour for the i-th series; neighbours differ strongly.
std::string series_colour(std::size_t index);

struct Axis {
  std::string title;
  double low = 0;
  double high = 1;
  bool logarithmic = false;
};

struct ChartPoint {
  double x;
  double y;
};

/// All text that it is given is escaped. Marks outside the axes are clipped.
class Chart {
 public:
  Chart(Axis x, Axis y, int width = 560, int height = 340);

  void line(std::span<const ChartPoint> points, std::string_view colour, double width = 2);
  void dot(ChartPoint point, std::string_view colour, std::string_view tooltip);
  void cell(ChartPoint from, ChartPoint to, std::string_view colour, std::string_view tooltip);
  /// Adds a colour swatch and its text to the legend.
  void label(std::string_view colour, std::string_view text);

  /// As HTML, with the legend and the caption below it.
  [[nodiscard]] std::string figure(std::string_view caption) const;

 private:
  [[nodiscard]] double x_pixel(double x) const;
  [[nodiscard]] double y_pixel(double y) const;

  Axis x_;
  Axis y_;
  int width_;
  int height_;
  std::string marks_;
  std::string legend_;
};

}  // namespace wavetune::detail
