// How alike two shapes are.
#pragma once

#include <cmath>

#include "family/shapes.hpp"

namespace wavetune::detail {

/// The logs of a shape's dimensions.
inline std::vector<double> log_point(const Family& family, const Shape& shape) {
  std::vector<double> logs;
  for (const std::int64_t value : point_of(family, shape))
    logs.push_back(std::log1p(static_cast<double>(value)));
  return logs;
}

inline double squared_distance(std::span<const double> a, std::span<const double> b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return sum;
}

}  // namespace wavetune::detail
