// How alike two shapes are.
#pragma once

#include <cmath>
#include <numeric>

#include "family/shapes.hpp"

namespace wavetune::detail {

/// The logs of a shape's dimensions, and of the alignment of its widths.
inline std::vector<double> log_point(const Family& family, const Shape& shape) {
  std::vector<double> logs;
  const Point point = point_of(family, shape);
  for (std::size_t i = 0; i < point.size(); ++i) {
    logs.push_back(std::log1p(static_cast<double>(point[i])));
    if (descriptor_of(family).rule(i).role == Role::width)
      logs.push_back(std::log(std::gcd(point[i], kFullAlignment)));
  }
  return logs;
}

inline double squared_distance(std::span<const double> a, std::span<const double> b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return sum;
}

}  // namespace wavetune::detail
